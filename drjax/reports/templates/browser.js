"use strict";
const $ = (selector) => document.querySelector(selector);
const [list, view] = [$("#photos tbody"), $("#view")];
const headings = [...document.querySelectorAll("th")];
const switchOf = (name) => $(`input[value="${name}"]`);
const outlineOf = (name) => $(`path[data-class="${name}"]`);
let chosen, lesions = [], visited = -1;

function choose(row) {
  chosen?.removeAttribute("aria-current");
  (chosen = row).setAttribute("aria-current", "true");
  const { link, width = 1, height = 1, message } = row.dataset;
  [lesions, visited] = [[], -1];
  for (const path of view.querySelectorAll("path")) path.removeAttribute("d");
  $("#file").textContent = row.cells[0].textContent;
  $("#detail").textContent = message ?? "Loading the outlines from the report_files folder.";
  view.style.visibility = link ? "" : "hidden";
  if (!link) return;
  for (const [name, value] of Object.entries({ href: `${link}.jpg`, width, height }))
    $("image").setAttribute(name, value);
  fit();
  const script = Object.assign(document.createElement("script"), { src: `${link}.js`, row });
  script.onload = script.onerror = () => script.remove();
  document.body.append(script);
}

// Each photo's script calls this. It may arrive after another photo was chosen.
function showFindings(findings) {
  if (document.currentScript.row !== chosen) return;
  for (const [name, path] of Object.entries(findings.paths)) outlineOf(name).setAttribute("d", path);
  lesions = findings.lesions.sort((a, b) => b[5] - a[5]);
  const marks = findings.cameraMarks;
  $("#camera-marks").setAttribute("d", marks.map(frameRound).join(""));
  const leftOut = marks.length ? ` Dashed boxes: ${marks.length} camera mark(s), not counted.` : "";
  $("#detail").textContent = `Scroll to zoom, and drag to move.${leftOut}`;
}

function frameRound([left, top, right, bottom]) {
  const gap = chosen.dataset.width / 200;
  return `M${left - gap} ${top - gap}H${right + gap}V${bottom + gap}H${left - gap}z`;
}

function sortBy(column, descending) {
  for (const heading of headings) heading.removeAttribute("aria-sort");
  headings[column].setAttribute("aria-sort", descending ? "descending" : "ascending");
  const order = new Intl.Collator(undefined, { numeric: true }).compare;
  const text = (row) => row.cells[column]?.textContent ?? "";
  // Photos that were not analysed stay on top, where nobody takes them for healthy ones.
  const failed = (row) => column > 0 && !row.dataset.link;
  const rows = [...list.rows].sort(
    (a, b) => failed(b) - failed(a) || (descending ? -1 : 1) * order(text(a), text(b)));
  for (const row of rows) list.append(row);
}

const look = (...box) => view.setAttribute("viewBox", box.join(" "));
const fit = () => look(0, 0, chosen.dataset.width ?? 1, chosen.dataset.height ?? 1);
const pointAt = (event) =>
  new DOMPoint(event.clientX, event.clientY).matrixTransform(view.getScreenCTM().inverse());

function zoom(factor, at) {
  const { x, y, width, height } = view.viewBox.baseVal;
  if (width / factor > chosen.dataset.width) return fit();
  if (!(width / factor > chosen.dataset.width / 64)) return;
  at ??= { x: x + width / 2, y: y + height / 2 };
  look(at.x + (x - at.x) / factor, at.y + (y - at.y) / factor, width / factor, height / factor);
}

$("#next").onclick = () => {
  const shown = lesions.filter(([name]) => switchOf(name).checked);
  if (!shown.length) return;
  visited = (visited + 1) % shown.length;
  const [name, left, top, right, bottom, confidence] = shown[visited];
  const side = Math.max(chosen.dataset.width / 8, 2 * (right - left), 2 * (bottom - top));
  look((left + right - side) / 2, (top + bottom - side) / 2, side, side);
  const kind = switchOf(name).parentNode.textContent;
  $("#detail").textContent = `${visited + 1} of ${shown.length}: ${kind}, confidence ${confidence}`;
};
$("#in").onclick = () => zoom(1.6);
$("#out").onclick = () => zoom(1 / 1.6);
$("#fit").onclick = fit;
$("#tools").onchange = ({ target }) => {
  outlineOf(target.value).style.display = target.checked ? "" : "none";
};
view.addEventListener("wheel", (event) => {
  event.preventDefault();
  zoom(event.deltaY < 0 ? 1.25 : 0.8, pointAt(event));
}, { passive: false });
view.onpointerdown = (down) => {
  const grip = pointAt(down);
  view.setPointerCapture(down.pointerId);
  view.onpointermove = (event) => {
    const now = pointAt(event), { x, y, width, height } = view.viewBox.baseVal;
    look(x + grip.x - now.x, y + grip.y - now.y, width, height);
  };
};
view.onlostpointercapture = () => { view.onpointermove = null; };
list.addEventListener("focusin", ({ target }) => target !== chosen && choose(target));
list.onclick = ({ target }) => target.closest("tr") !== chosen && choose(target.closest("tr"));
list.onkeydown = (event) => {
  const next = { ArrowUp: chosen.previousElementSibling, ArrowDown: chosen.nextElementSibling }[event.key];
  if (next) { event.preventDefault(); next.focus(); }
};
headings.forEach((heading, column) => {
  heading.onclick = () => {
    const now = heading.getAttribute("aria-sort");
    sortBy(column, now ? now === "ascending" : column > 0);
  };
});
sortBy(1, true);
choose(list.querySelector("[data-link]") ?? list.rows[0]);
