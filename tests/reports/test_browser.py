"""report.html, opened as a file in headless Chromium."""

import shutil

import pytest

from drjax.prediction import predict_photos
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
    page, faults = report[0].new_page(), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("requestfailed", lambda request: faults.append(request.url))
    page.on("request", lambda r: r.url.startswith(("file:", "data:")) or faults.append(r.url))
    page.goto(report[1].as_uri())
    page.wait_for_selector("path[data-class=EX][d]")
    yield page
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
