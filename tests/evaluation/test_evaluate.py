import csv
import json

import numpy as np
import pytest

from drjax.classes import CLASSES
from drjax.config import SplitConfig
from drjax.errors import DrjaxError
from drjax.evaluation import evaluate
from drjax.inference.bundle import Provenance
from drjax.reports.tables import write_csv
from tests.helpers import saved
from tests.trees import NUMBERS, TEST, drawing, red_palette, save, write_own

TRUTH = np.stack([drawing(number)[1] for number in NUMBERS[TEST]])


def write_predictions(folder, levels):
    for number, planes in zip(NUMBERS[TEST], levels, strict=True):
        for name, plane in zip(CLASSES, planes, strict=True):
            save(plane, folder / f"IDRiD_{number:02}_{name}.png")
    return folder


def test_the_truth_scores_one_and_the_files_are_written(shared_idrid, tmp_path):
    predictions = write_predictions(tmp_path / "predictions", TRUTH)
    (predictions / "IDRiD_07_SE.png").unlink()  # Empty, so a tool might not have written it.
    metrics = evaluate(shared_idrid, predictions=predictions, out=tmp_path / "out")
    assert json.loads((tmp_path / "out" / "metrics.json").read_text()) == metrics
    for score in ("ap", "iou", "dice", "precision", "recall", "bf"):
        assert metrics["lesion_mean"][score] == 1
    assert metrics["paper"]["global_accuracy"] == 1
    assert metrics["lesion_level"]["MA"]["sensitivity_at_1"] == 1
    with (tmp_path / "out" / "per_image.csv").open() as file:
        assert [row["file"] for row in csv.DictReader(file)] == [
            f"IDRiD_0{n}.jpg" for n in (7, 8, 9)
        ]


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_scores_of_grey_files_match_scikit_learn(shared_idrid, tmp_path, dtype):
    oracle = pytest.importorskip("sklearn.metrics")
    noisy = 0.3 * TRUTH + 0.6 * np.random.default_rng(0).random(TRUTH.shape)
    levels = (noisy * np.iinfo(dtype).max).astype(dtype)
    metrics = evaluate(shared_idrid, predictions=write_predictions(tmp_path, levels))
    truth, scores = TRUTH[:, 2].ravel(), levels[:, 2].ravel() / np.iinfo(dtype).max
    ours = metrics["classes"]["EX"]
    assert ours["ap"] == pytest.approx(oracle.average_precision_score(truth, scores))
    assert ours["iou"] == pytest.approx(oracle.jaccard_score(truth, scores > 0.5))


@pytest.mark.parametrize(
    "form", [red_palette, np.uint8, np.uint16, lambda mask: mask * np.uint8(255)]
)
def test_every_form_of_a_binary_prediction_is_a_mask(shared_idrid, tmp_path, form):
    write_predictions(tmp_path, [map(form, planes) for planes in TRUTH])
    assert evaluate(shared_idrid, predictions=tmp_path)["lesion_mean"]["iou"] == 1


def test_a_nearly_black_probability_map_is_not_taken_for_a_mask(shared_idrid, tmp_path):
    levels = np.maximum(TRUTH * np.uint8(200), np.eye(120, 170, dtype=np.uint8))
    assert levels[0, 3].max() == 1
    metrics = evaluate(shared_idrid, predictions=write_predictions(tmp_path, levels))
    assert metrics["paper"]["global_accuracy"] == 1


def test_files_too_dim_to_mark_anything_get_a_warning(shared_idrid, tmp_path, caplog):
    evaluate(shared_idrid, predictions=write_predictions(tmp_path, TRUTH * np.uint8(76)))
    assert "No pixel of any prediction is over half" in caplog.text


def test_a_photo_without_files_or_a_wrong_size_is_named(shared_idrid, tmp_path):
    write_predictions(tmp_path, TRUTH)
    with pytest.raises(
        DrjaxError, match=r"no file for 6 of the 9 photos, such as IDRiD_01_MA\.png"
    ):
        evaluate(shared_idrid, predictions=tmp_path, split="all")
    save(TRUTH[0, 0, :60], tmp_path / "IDRiD_07_MA.png")
    with pytest.raises(DrjaxError, match=r"IDRiD_07_MA\.png is 170x60"):
        evaluate(shared_idrid, predictions=tmp_path)


def test_file_names_stay_text_in_spreadsheets(tmp_path):
    write_csv([{"file": "=1+1.jpg", "change": -0.5}], tmp_path / "rows.csv")
    assert (tmp_path / "rows.csv").read_text().splitlines()[1] == "'=1+1.jpg,-0.5"


def test_predictions_may_spell_a_class_otherwise_and_lie_in_sub_folders(tmp_path):
    write_own(tmp_path / "set", [1], names=(None, None, "hard_exudates", None, None))
    save(drawing(1)[1][2], tmp_path / "theirs/images/eye1_EX.png")
    metrics = evaluate(tmp_path / "set", predictions=tmp_path / "theirs", split="all")
    assert metrics["classes"]["hard_exudates"]["iou"] == 1


def test_masks_of_0_and_1_among_grey_maps_are_read_or_refused(shared_idrid, tmp_path):
    levels = np.maximum(TRUTH * np.uint8(200), np.eye(120, 170, dtype=np.uint8))
    levels[:, 4] = TRUTH[:, 4]
    metrics = evaluate(shared_idrid, predictions=write_predictions(tmp_path, levels))
    assert metrics["classes"]["OD"]["iou"] == 1
    save(TRUTH[0, 2].astype(np.uint8), tmp_path / "IDRiD_07_EX.png")
    with pytest.raises(DrjaxError, match=r"IDRiD_07_EX\.png has only the levels 0 and 1"):
        evaluate(shared_idrid, predictions=tmp_path)


def test_unused_prediction_files_are_named(shared_idrid, tmp_path, caplog):
    for name in ("IDRiD_07_exudat.png", "IDRiD_01_EX.png"):
        save(TRUTH[0, 2], write_predictions(tmp_path, TRUTH) / name)
    evaluate(shared_idrid, predictions=tmp_path)
    assert "are not used: IDRiD_07_exudat.png." in caplog.text


def test_a_split_depends_on_the_data_set_and_not_on_the_model(tmp_path):
    data = write_own(tmp_path / "set", range(1, 15))
    elsewhere = Provenance("own", "", SplitConfig(seed=5, validation=0.5), ["another set's"], [])
    models = [
        saved(tmp_path / "all"),
        saved(tmp_path / "one", classes=("HE",), training=elsewhere),
    ]
    for model in models:
        evaluate(data, model=model, split="validation", out=model / "scores")
    tables = (csv.DictReader((m / "scores/per_image.csv").read_text().splitlines()) for m in models)
    one, other = ([row["file"] for row in table] for table in tables)
    assert one == other
