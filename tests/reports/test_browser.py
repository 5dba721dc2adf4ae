"""report.html, opened as a file in headless Chromium."""

import json
import shutil

import pytest

from drjax.prediction import predict_photos
from drjax.reviewing import review
from tests.trees import diseased_sample, save

ODD_NAME = "<b>x & 'y' #1%.png"
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    playwright = pytest.importorskip("playwright.sync_api")
    if not shutil.which("chromium"):
        pytest.skip("Chromium is not installed")
    top = tmp_path_factory.mktemp("report")
    for seed, name in enumerate(["a.png", "sub/b.png", "c.png", ODD_NAME]):
        save(diseased_sample(seed), top / "in" / name)
    (top / "in/broken.jpg").touch()
    rows = predict_photos(top / "in", top / "out")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)
        yield browser, (top / "out").rename(top / "moved") / "report.html", rows


@pytest.fixture
def page(report):
    page, faults = report[0].new_page(has_touch=True), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("requestfailed", lambda request: faults.append(request.url))
    page.on("request", lambda r: r.url.startswith(("file:", "data:")) or faults.append(r.url))
    page.goto(report[1].as_uri())
    page.wait_for_selector("path[data-class=EX][d]")
    yield page
    page.close()
    assert faults == []


def view_box(page):
    return [float(value) for value in page.get_attribute("#view", "viewBox").split()]


def test_photos_sort_by_count_with_failures_on_top(page, report):
    def column(number):
        return page.locator(f"[data-link] td:nth-child({number})").all_inner_texts()

    analysed = [row for row in report[2] if row["status"] == "ok"]
    totals = [sum(row[f"{c}_count"] for c in ("MA", "HE", "EX", "SE")) for row in analysed]
    assert list(map(int, column(2))) == sorted(totals, reverse=True)
    for descending in (True, False):
        page.click("th:has-text('EX')")
        counts = sorted((row["EX_count"] for row in analysed), reverse=descending)
        assert list(map(int, column(5))) == counts
        assert "broken.jpg" in page.inner_text("tbody tr")


def test_an_odd_name_stays_text_and_its_photo_loads(page):
    page.get_by_role("cell", name=ODD_NAME).click()
    page.wait_for_selector("path[data-class=EX][d]")
    assert page.inner_text("#file") == ODD_NAME
    assert page.locator("td b").count() == 0
    page.get_by_role("cell", name="broken.jpg").click()
    assert "not an image" in page.inner_text("#detail")
    assert not page.is_visible("#view")


def test_classes_toggle(page):
    page.get_by_label("hard exudates").uncheck()
    assert (page.is_visible("path[data-class=EX]"), page.is_visible("path[data-class=OD]")) == (
        False,
        True,
    )
    page.get_by_label("hard exudates").check()
    assert page.is_visible("path[data-class=EX]")


def test_zooming_dragging_and_visiting_lesions(page):
    whole = view_box(page)
    page.hover("#view")
    page.mouse.wheel(0, -100)
    page.wait_for_function("view.viewBox.baseVal.width < 706")
    left = view_box(page)[0]
    page.mouse.down()
    page.mouse.move(500, 400)
    page.mouse.up()
    assert view_box(page)[0] > left
    page.click("#next")
    assert page.inner_text("#detail").startswith("1 of ")
    page.click("#fit")
    assert view_box(page) == whole == [0, 0, 706, 640]


def press(page, keys):
    for key in keys.split():
        page.keyboard.press(key)


def current(page):
    return page.evaluate("current.id")


def test_stepping_goes_both_ways_at_a_kept_zoom_and_marks_the_lesion(page):
    press(page, "n + +")
    first, width = current(page), view_box(page)[2]
    press(page, "n n p p")
    assert (current(page), view_box(page)[2]) == (first, width)
    assert page.is_visible("#current")
    press(page, "h")
    assert not page.is_visible("#outlines")
    assert page.is_visible("image")


def test_hiding_a_class_skips_no_lesion(page):
    order = page.evaluate("findings.lesions.map((each) => [each.id, each.name])")
    hidden = order[3][1]
    press(page, "n n n n")
    page.uncheck(f"input[data-class={hidden}]")
    expected = [id for id, name in order[4:] + order[:4] if name != hidden]
    assert expected
    assert [press(page, "n") or current(page) for _ in expected] == expected


def test_a_slow_photo_never_shows_under_another_name(page):
    page.evaluate(
        """() => {
            const load = loadPhoto;
            window.waiting = [];
            loadPhoto = async (photo) => {
                const loaded = await load(photo);
                await new Promise((resolve) => waiting.push([photo.file, resolve]));
                return loaded;
            };
        }"""
    )
    press(page, "j j")
    page.wait_for_function("waiting.length === 2")
    assert page.locator("image, path[d]").count() == 0
    name = page.inner_text("#file")
    # The photo that was chosen first arrives last.
    page.evaluate(
        "name => waiting.sort((a) => (a[0] === name ? -1 : 1)).forEach(([, go]) => go())", name
    )
    link = page.get_attribute("[aria-current]", "data-link")
    assert page.get_attribute("image", "href") == f"{link}.jpg"


def test_the_list_is_one_tab_stop_and_keys_move_the_view(page):
    name = page.inner_text("#file")
    page.focus("[aria-current]")
    press(page, "Tab")
    assert page.evaluate("document.activeElement.closest('#classes') !== null")
    press(page, "+ +")
    left, top, *_ = view_box(page)
    press(page, "ArrowRight ArrowDown")
    assert view_box(page)[0] > left and view_box(page)[1] > top
    assert page.inner_text("#file") == name
    press(page, "Shift+Tab ArrowDown")
    assert page.inner_text("#file") != name


def test_the_address_holds_the_photo_and_the_view(page, report):
    page.get_by_role("cell", name=ODD_NAME).click()
    page.wait_for_selector("image")
    page.uncheck("input[data-class=OD]")
    press(page, "n n +")
    page.wait_for_function("addressTimer === undefined")
    other = report[0].new_page()
    other.goto(page.url)
    other.wait_for_selector("image")
    assert (other.inner_text("#file"), current(other)) == (ODD_NAME, current(page))
    assert view_box(other) == pytest.approx(view_box(page), abs=0.1)
    assert not other.is_checked("input[data-class=OD]")


def test_a_printed_sheet_has_this_eye_alone(page, report):
    (row,) = (row for row in report[2] if row["file"] == page.inner_text("#file"))
    page.emulate_media(media="print")
    text = page.inner_text("body")
    assert [each["file"] for each in report[2] if each["file"] in text] == [row["file"]]
    assert f"hard exudates\t{row['EX_count']}" in text
    assert "not a medical device" in text


def test_small_scrolls_and_a_pinch_zoom_smoothly(page):
    page.evaluate(
        """() => {
            const tiny = { deltaY: -2, clientX: 800, clientY: 350 };
            for (let step = 0; step < 20; step++) view.dispatchEvent(new WheelEvent("wheel", tiny));
        }"""
    )
    assert 1.05 < 706 / view_box(page)[2] < 1.2
    press(page, "0")
    session = page.context.new_cdp_session(page)
    for kind, gap in (("touchStart", 50), ("touchMove", 100), ("touchMove", 150)):
        points = [{"x": 800 + side * gap, "y": 350, "id": side + 1} for side in (-1, 1)]
        session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
    page.wait_for_function("Math.abs(viewport.place.zoom - 3) < 0.01")


def test_without_its_files_the_page_says_what_is_missing(report, tmp_path):
    page = report[0].new_page()
    page.goto(shutil.copy(report[1], tmp_path / "alone.html").as_uri())
    page.wait_for_selector("#detail:has-text('is missing')")
    assert page.inner_text("#detail").startswith("report_files/")


def test_a_review_survives_a_reload_and_is_applied_from_its_file(page, report, tmp_path):
    name, lesions = page.inner_text("#file"), page.evaluate("findings.lesions")
    rejected, changed, accepted = [each for each in lesions if each["name"] == "EX"][:3]
    for lesion, key in ((rejected, "r"), (changed, "4"), (accepted, "a")):
        left, top, right, bottom = lesion["box"]
        point = page.evaluate(
            "([x, y]) => new DOMPoint(x, y).matrixTransform(view.getScreenCTM()).toJSON()",
            [(left + right) / 2, (top + bottom) / 2],
        )
        page.mouse.click(point["x"], point["y"])
        press(page, key)
    page.reload()
    page.wait_for_selector("#rejected[d]")
    with page.expect_download() as download:
        page.click("#save")
    download.value.save_as(file := tmp_path / "review.json")
    marks = {rejected["id"]: "rejected", changed["id"]: "class:SE", accepted["id"]: "accepted"}
    assert [photo["marks"] for photo in json.loads(file.read_text())["photos"]] == [marks]

    before, after = (
        next(row for row in rows if row["file"] == name)
        for rows in (report[2], review(report[1].parent, file, tmp_path / "out"))
    )
    assert [after[f"{c}_count"] - before[f"{c}_count"] for c in ("EX", "SE")] == [-2, 1]

    elsewhere = report[0].new_page()
    elsewhere.goto(report[1].as_uri())
    elsewhere.set_input_files("#review-file", file)
    elsewhere.wait_for_selector("#rejected[d]")
    assert elsewhere.inner_text("#save") == "Save review (1)"
