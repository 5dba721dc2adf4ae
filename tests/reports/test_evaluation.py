import re

import cv2
import numpy as np
import pytest

from drjax.evaluation import evaluate
from drjax.reports.pictures import OUTCOME_COLOURS, outcomes
from tests.trees import drawing, save


@pytest.mark.parametrize("side", [300, 3000])
def test_hits_misses_and_false_pixels_get_their_colours(side):
    truth, predicted = np.zeros((2, 1, side, side), bool)
    truth[0, : side // 2], predicted[0, :, : side // 2] = True, True
    content = outcomes(np.zeros((side, side, 3), np.uint8), truth, predicted, [0])
    picture = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR)[..., ::-1]
    quadrants = picture[350::700, 350::700].reshape(4, 3)
    np.testing.assert_allclose(quadrants, [*OUTCOME_COLOURS.values(), (0, 0, 0)], atol=4)


def test_the_page_is_offline_shows_the_worst_photo_first_and_keeps_names_as_text(tmp_path):
    for number, stem in enumerate(["good", "<b>x", "=1+1"]):
        image, planes = drawing(number)
        save(image, tmp_path / f"set/images/{stem}.png")
        save(planes[1], tmp_path / f"set/masks/{stem}_HE.png")
        save(np.roll(planes[1], (0, 9, 2)[number], 1), tmp_path / f"theirs/{stem}_HE.png")
    options = {"predictions": tmp_path / "theirs", "split": "all", "out": tmp_path / "out"}
    metrics = evaluate(tmp_path / "set", **options)
    page = (tmp_path / "out/report.html").read_text()
    assert re.findall("<figcaption><b>(.*?)</b>", page) == [
        "&lt;b&gt;x.png",
        "=1+1.png",
        "good.png",
    ]
    assert all(link.startswith("data:") for link in re.findall('(?:src|href)="(.*?)"', page))
    assert page.count("image/png") == 3
    assert f"{metrics['paper']['confusion'][0][0]:,}" in page
    assert "too narrow to trust" in page
    assert "'=1+1.png" in (tmp_path / "out/per_image.csv").read_text()

    (tmp_path / "out/metrics.json").unlink()
    assert evaluate(tmp_path / "set", **options) == metrics
