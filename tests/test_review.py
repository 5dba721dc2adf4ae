"""`drjax review`, the COCO file that it shares with `predict`, and `predict`'s own corrections."""

import json
import re
import shutil

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO
from scipy import ndimage

from drjax import predict as predict_command
from drjax import review as review_command
from drjax.classes import CLASSES
from drjax.data.sources import open_dataset
from drjax.errors import DrjaxError
from drjax.inference.findings import Prediction
from drjax.inference.postprocessing import lesions_of_masks
from drjax.prediction import predict_photos
from drjax.prediction.coco import write_coco
from drjax.reviewing import review
from tests.helpers import normal, saved
from tests.prediction.test_predict import mask, table
from tests.trees import diseased_sample, drawing, save

NAMES = ["P1/left.png", "P2/left.png", "=3.png"]


@pytest.fixture(scope="module")
def top(tmp_path_factory):
    top = tmp_path_factory.mktemp("clinic")
    for seed, name in enumerate(NAMES, 1):
        save(diseased_sample(seed), top / "photos" / name)
    (top / "photos/broken.jpg").touch()
    predict_photos(top / "photos", top / "results")
    return top


def exudates(top):
    lesions = table(top / "results/lesions.csv")
    return [row for row in lesions if (row["file"], row["class"]) == (NAMES[0], "EX")]


def id_of(row):
    return " ".join(row[key] for key in ("class", "left", "top", "right", "bottom"))


def review_file(top, path, marks, identity=None):
    page = (top / "results/report.html").read_text()
    identity = identity or re.search(r'P1/left" data-identity="(\w+)"', page)[1]
    photos = [{"file": NAMES[0], "identity": identity, "marks": marks}]
    path.write_text(json.dumps({"drjax_review": 1, "photos": photos}))
    return path


@pytest.mark.parametrize("seed", range(4))
def test_any_region_comes_back_from_coco_pixel_for_pixel(seed, tmp_path):
    masks = ndimage.gaussian_filter(normal(2, 40 + seed, 50), (0, seed / 2, seed / 2)) > 0.1
    found = Prediction(masks, lambda: masks, lesions_of_masks(masks, CLASSES[:2]))
    write_coco(tmp_path / "file.json", [("eye.png", found)], CLASSES[:2])
    coco, drawn = COCO(tmp_path / "file.json"), np.zeros(masks.shape, int)
    for annotation in coco.anns.values():
        drawn[annotation["category_id"] - 1] += (region := coco.annToMask(annotation))
        assert region.sum() == annotation["area"]
    np.testing.assert_array_equal(drawn, masks)


def test_verdicts_correct_the_tables_and_make_a_data_set(top, tmp_path):
    rejected, changed, *kept = exudates(top)
    marks = {id_of(rejected): "rejected", id_of(changed): "class:SE"}
    file, out = review_file(top, tmp_path / "review.json", marks), tmp_path / "out"
    arguments = [top / "results", file, f"--photos={top / 'photos'}", f"--out={out}"]
    assert review_command.main(list(map(str, arguments))) == 0

    before, after = (
        {r["file"]: r for r in table(f / "summary.csv")} for f in (top / "results", out)
    )
    reviewed = {name: row.pop("reviewed") for name, row in after.items()}
    assert reviewed == {"'=3.png": "no", NAMES[0]: "yes", NAMES[1]: "no", "broken.jpg": ""}
    assert int(after.pop(NAMES[0])["EX_count"]) == len(kept)
    assert after.items() < before.items()
    assert changed | {"class": "SE"} in table(out / "lesions.csv")
    for data in (out, out / "dataset"):
        (sample,) = open_dataset(data).samples
        areas = sum(int(row["area_px"]) for row in kept), int(changed["area_px"])
        assert sample.pixels[2:4] == (areas[0], areas[1] + int(before[NAMES[0]]["SE_area_px"]))
    with pytest.raises(DrjaxError, match="which is replaced"):
        review(top / "results", file, out, photos=out / "dataset/images")
    (out / "dataset/masks/EX/P1/left.png").write_text("an edit")
    with pytest.raises(DrjaxError, match="would be lost"):
        review(top / "results", file, out)


def test_an_untouched_coco_file_changes_nothing_and_a_drawn_lesion_is_counted(top, tmp_path):
    results = top / "results"
    review(results, results / "lesions.coco.json", tmp_path / "same")
    for name in ("lesions.csv", "lesions.coco.json"):
        assert (tmp_path / "same" / name).read_bytes() == (results / name).read_bytes()
    content = json.loads((results / "lesions.coco.json").read_text())
    for image in content["images"]:
        image["file_name"] = f"task 7/{image['file_name']}"
    square = [[100, 300, 110, 300, 110, 310, 100, 310]]
    content["annotations"].append({"image_id": 1, "category_id": 2, "segmentation": square})
    (tmp_path / "edited.json").write_text(json.dumps(content))
    review(results, tmp_path / "edited.json", tmp_path / "more")
    before = table(results / "lesions.csv")
    (new,) = (row for row in table(tmp_path / "more/lesions.csv") if row not in before)
    assert (new["class"], new["area_px"], new["confidence"]) == ("HE", "100", "1.0")


def test_the_coco_file_beside_the_photos_is_a_data_set(top, tmp_path):
    shutil.copytree(top / "photos", tmp_path / "set", ignore=shutil.ignore_patterns("broken*"))
    shutil.copy(top / "results/lesions.coco.json", tmp_path / "set")
    dataset = open_dataset(tmp_path / "set")
    (sample,) = (each for each in dataset.samples if each.name == NAMES[0])
    expected = [mask(top / "results", "P1/left", name) > 0 for name in dataset.classes]
    np.testing.assert_array_equal(sample.read()[1], expected)


def test_a_review_that_does_not_fit_is_refused_before_anything_is_written(top, tmp_path):
    file, known = tmp_path / "review.json", id_of(exudates(top)[0])
    for marks, identity, message in (
        ({}, "0123", "mark it differently"),
        ({"EX 1 1 2 2": "rejected"}, None, "which P1/left.png lacks"),
        ({known: "class:drusen"}, None, "the class 'drusen'"),
        ({known: "maybe"}, None, "is neither a review"),
    ):
        with pytest.raises(DrjaxError, match=message):
            review(top / "results", review_file(top, file, marks, identity), tmp_path / "out")
    review_file(top, file, {})
    with pytest.raises(DrjaxError, match="--photos lacks 1"):
        review(top / "results", file, tmp_path / "out", photos=top / "photos/P2")
    with pytest.raises(DrjaxError, match="not written by drjax review"):
        review(top / "results", file, top / "results")
    assert not (tmp_path / "out").exists()


def test_a_threshold_and_a_least_area_decide_the_masks(tmp_path, capsys):
    save(drawing(1)[0], photo := tmp_path / "eye.png")
    model, out = saved(tmp_path / "model"), tmp_path / "out"
    predict_photos(photo, out, model=model, analyse_all=True, probabilities=True)
    levels = np.asarray(Image.open(out / "probabilities/eye_EX.png"))
    level, others = np.quantile(levels, 0.6, method="lower") + 0.5, mask(out, "eye", "OD")
    labels, _ = ndimage.label(levels > level, np.ones((3, 3)))
    expected = (labels > 0) & (np.bincount(labels.ravel()) >= 9)[labels]
    arguments = [str(photo), f"--model={model}", f"--out={out}", "--analyse_all", "--min_area=9"]
    assert predict_command.main([*arguments, f"--threshold=hard exudates={level / 65535}"]) == 0
    assert 0 < expected.sum() < (labels > 0).sum()
    np.testing.assert_array_equal(mask(out, "eye") > 0, expected)
    np.testing.assert_array_equal(mask(out, "eye", "OD"), others)
    for text, message in (
        ("EX=70", "between 0 and 1"),
        ("XE=0.5", "Unknown class"),
        ("0,7", "Can't"),
    ):
        assert predict_command.main([*arguments, f"--threshold={text}"]) == 1
        assert message in capsys.readouterr().err
