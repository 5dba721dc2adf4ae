// Joins the list, the viewport and the review, and draws the chosen photo.
const $ = (selector) => document.querySelector(selector);
const all = (selector) => [...document.querySelectorAll(selector)];
const switches = new Map(all("#classes input[data-class]").map((input) => [input.dataset.class, input]));
const lesionClasses = all("#reclassify option[value]:not([value=''])").map((option) => option.value);
const longName = (name) => switches.get(name).parentNode.textContent;

// `findings` is null until the chosen photo has loaded, and `current` is one of its lesions.
let photo = {}, findings = null, current = null, addressTimer;

const viewport = new Viewport($("#view"), { onChange: rememberSoon, onClick: pickNear });
const list = new PhotoList($("#photos"), { onChoose: openPhoto });
const reviews = new Reviews(all("[data-identity]").map((row) => row.dataset.identity), { onChange: drawReview });

const verdictOn = (lesion) => reviews.of(photo)?.marks[lesion.id];
const classOf = (lesion) => verdictOn(lesion)?.match(/^class:(.*)/)?.[1] ?? lesion.name;
const isRejected = (lesion) => verdictOn(lesion) === "rejected";
const isShown = (lesion) => switches.get(classOf(lesion)).checked;
const say = (text) => { $("#detail").textContent = text; };

async function openPhoto(row) {
  const opened = photo = { ...row.dataset, file: row.cells[0].textContent };
  findings = current = null;
  $("#picture").replaceChildren();
  $("#file").textContent = photo.file;
  $("#view").style.visibility = photo.link ? "" : "hidden";
  viewport.open(Number(photo.width ?? 1), Number(photo.height ?? 1));
  draw();
  say(photo.message ?? "Loading.");
  if (!photo.link) return;
  try {
    const loaded = await loadPhoto(photo);
    // Another photo may have been chosen meanwhile.
    if (photo !== opened) return;
    findings = loaded;
  } catch (file) {
    if (photo === opened) say(`${file} is missing or damaged. Keep the report_files folder beside this page.`);
    return;
  }
  findings.lesions.sort((a, b) => b.confidence - a.confidence);
  current = findings.lesions.find((lesion) => lesion.id === photo.wanted) ?? null;
  $("#picture").replaceChildren(findings.image);
  draw();
}

function frameRound([left, top, right, bottom], share) {
  const gap = photo.width * share;
  return `M${left - gap} ${top - gap}H${right + gap}V${bottom + gap}H${left - gap}z`;
}

function tickBeside([, top, right]) {
  const size = photo.width / 600;
  return `M${right + size} ${top}l${size} ${size}l${2 * size} ${-3 * size}`;
}

function draw() {
  const { lesions = [], discs = [], cameraMarks = [] } = findings ?? {};
  const trace = (path, parts) => (parts.length ? path.setAttribute("d", parts.join("")) : path.removeAttribute("d"));
  const kept = [...lesions, ...discs].filter((lesion) => !isRejected(lesion));
  const shown = lesions.filter(isShown);
  for (const path of all("path[data-class]"))
    trace(path, kept.filter((each) => isShown(each) && classOf(each) === path.dataset.class).map((each) => each.outline));
  trace($("#rejected"), shown.filter(isRejected).map((lesion) => lesion.outline));
  trace($("#judged"), shown.filter((each) => verdictOn(each) && !isRejected(each)).map((each) => tickBeside(each.box)));
  trace($("#camera-marks"), $("#show-marks")?.checked ? cameraMarks.map((box) => frameRound(box, 1 / 200)) : []);
  trace($("#current"), shown.includes(current) ? [frameRound(current.box, 1 / 400)] : []);
  $("#outlines").style.display = $("#show-outlines").checked ? "" : "none";
  for (const cell of all("#sheet [data-class]"))
    cell.textContent = findings ? kept.filter((each) => classOf(each) === cell.dataset.class).length : "";
  for (const control of all("#verdicts button, #verdicts select")) control.disabled = !shown.includes(current);
  $("#reviewed").disabled = !findings;
  $("#reviewed").checked = Boolean(reviews.of(photo));
  $("#sheet-review").textContent = reviews.of(photo) ? "as reviewed" : "the model's, not reviewed";
  if (findings) say(describe(shown, cameraMarks));
  rememberSoon();
}

function describe(shown, cameraMarks) {
  if (!shown.includes(current)) {
    const leftOut = cameraMarks.length ? ` Dashed boxes hold ${cameraMarks.length} camera mark(s), which are not counted.` : "";
    return `${shown.length} lesion(s) shown.${leftOut}`;
  }
  const verdict = verdictOn(current)?.replace(/^class:.*/, `changed from ${longName(current.name)}`);
  const facts = [longName(classOf(current)), `confidence ${current.confidence}`, verdict].filter(Boolean);
  return `${shown.indexOf(current) + 1} of ${shown.length}: ${facts.join(", ")}`;
}

function drawReview() {
  for (const row of list.rows) row.classList.toggle("reviewed", Boolean(reviews.of(row.dataset)));
  $("#save").textContent = `Save review (${reviews.all.length})`;
  $("#unstored").hidden = reviews.isStored;
  draw();
}

// It goes on from the current lesion even if that is now hidden, so none is skipped.
function step(direction) {
  if (!findings) return;
  const order = direction > 0 ? findings.lesions : findings.lesions.toReversed();
  const start = order.indexOf(current) + 1;
  current = [...order.slice(start), ...order.slice(0, start)].find(isShown) ?? null;
  if (current) viewport.visit(current.box);
  draw();
}

function pickNear({ x, y }) {
  const gap = ({ box: [left, top, right, bottom] }) =>
    Math.hypot(x - clamp(x, left, right), y - clamp(y, top, bottom));
  const area = ({ box: [left, top, right, bottom] }) => (right - left) * (bottom - top);
  const near = findings?.lesions.filter((lesion) => isShown(lesion) && gap(lesion) <= 12 * viewport.pixelSize);
  current = near?.sort((a, b) => gap(a) - gap(b) || area(a) - area(b))[0] ?? null;
  draw();
}

function judge(verdict) {
  if (!current || !isShown(current)) return;
  reviews.judge(photo, current.id, verdict === `class:${current.name}` ? "accepted" : verdict);
}

function saveReview() {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([reviews.asText()], { type: "application/json" }));
  link.download = "review.json";
  link.click();
}

async function loadReview(file) {
  try {
    const [fitting, total] = reviews.add(await file.text());
    say(`${fitting} of the ${total} photo(s) in ${file.name} are of these results, and were added.`);
  } catch (error) {
    say(`Can't read ${file.name}: ${error.message}.`);
  }
}

// Browsers limit how often a page may change its address.
function rememberSoon() {
  addressTimer ??= setTimeout(remember, 150);
}

function remember() {
  addressTimer = undefined;
  const { x, y, zoom } = viewport.place;
  const state = new URLSearchParams({ photo: photo.file, x: x.toFixed(1), y: y.toFixed(1), zoom: zoom.toFixed(3) });
  for (const [name, input] of switches) if (!input.checked) state.append("hide", name);
  const lesion = findings ? current?.id : photo.wanted;
  if (lesion) state.set("lesion", lesion);
  history.replaceState(null, "", `#${state}`);
}

function followAddress() {
  const state = new URLSearchParams(location.hash.slice(1));
  const named = list.rows.find((row) => row.cells[0].textContent === state.get("photo"));
  for (const [name, input] of switches) input.checked = !state.getAll("hide").includes(name);
  list.choose(named ?? list.chosen ?? $("[data-link]") ?? list.rows[0]);
  if (named) {
    photo.wanted = state.get("lesion");
    current = findings?.lesions.find((lesion) => lesion.id === photo.wanted) ?? null;
    const [x, y, zoom] = ["x", "y", "zoom"].map((name) => parseFloat(state.get(name)));
    if ([x, y, zoom].every(Number.isFinite)) viewport.look({ x, y, zoom });
  }
  drawReview();
}

const KEYS = {
  j: () => list.step(1),
  k: () => list.step(-1),
  arrowleft: () => viewport.pan(-1, 0),
  arrowright: () => viewport.pan(1, 0),
  arrowup: () => viewport.pan(0, -1),
  arrowdown: () => viewport.pan(0, 1),
  "=": () => $("#in").click(),
  ...Object.fromEntries(all("[data-key]").map((control) => [control.dataset.key, () => control.click()])),
  ...Object.fromEntries(lesionClasses.map((name, index) => [index + 1, () => judge(`class:${name}`)])),
};
document.onkeydown = (event) => {
  const action = KEYS[event.key.toLowerCase()];
  if (!action || event.ctrlKey || event.metaKey || event.altKey || event.target.matches("select")) return;
  event.preventDefault();
  action();
};

$("#previous").onclick = () => step(-1);
$("#next").onclick = () => step(1);
$("#in").onclick = () => viewport.zoomBy(1.6);
$("#out").onclick = () => viewport.zoomBy(1 / 1.6);
$("#fit").onclick = () => viewport.fit();
$("#classes").onchange = draw;
$("#accept").onclick = () => judge("accepted");
$("#reject").onclick = () => judge("rejected");
$("#undo").onclick = () => judge(undefined);
$("#reclassify").onchange = ({ target }) => {
  judge(`class:${target.value}`);
  target.value = "";
  target.blur();
};
$("#reviewed").onchange = ({ target }) => reviews.setReviewed(photo, target.checked);
$("#save").onclick = saveReview;
$("#load").onclick = () => $("#review-file").click();
$("#review-file").onchange = async ({ target }) => {
  await loadReview(target.files[0]);
  target.value = "";
};
addEventListener("hashchange", followAddress);
// A sheet shows the whole photo, whatever the zoom.
addEventListener("beforeprint", () => {
  const place = viewport.place;
  viewport.fit();
  addEventListener("afterprint", () => viewport.look(place), { once: true });
});

list.sortBy(1, true);
followAddress();
