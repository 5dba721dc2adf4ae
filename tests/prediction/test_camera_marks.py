"""Camera marks through `predict`, `evaluate` and `load`, with a model that marks green spots."""

import json

import cv2
import numpy as np
import pytest
from PIL import Image

import drjax
from drjax.data import synthetic
from drjax.errors import DrjaxError
from drjax.evaluation import evaluate
from drjax.inference.predictor import Predictor
from drjax.prediction import predict_photos
from tests.helpers import saved
from tests.prediction.test_predict import mask, table
from tests.trees import save

DUST = (150, 110)


@pytest.fixture(autouse=True)
def passes(monkeypatch):
    """Stands in for the network, and lists its calls."""

    def logits(self, frame):
        calls.append(frame)
        maps = np.full((5, *frame.shape[:2]), -9, np.float32)
        maps[0][(frame == (0, 255, 0)).all(-1)] = 9
        return maps

    calls = []
    monkeypatch.setattr(Predictor, "logits", logits)
    return calls


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return saved(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def clinic(tmp_path_factory):
    """Six eyes with a true lesion each. All but the last also show the dust."""
    root = tmp_path_factory.mktemp("clinic")
    for number in range(6):
        photo, truth = synthetic.draw(number)[0], np.zeros(synthetic.SIZE, np.uint8)
        cv2.circle(truth, (90 + 25 * number, 170), 3, 255, -1)
        photo[truth > 0] = (0, 255, 0)
        if number < 5:
            cv2.circle(photo, DUST, 3, (0, 255, 0), -1)
        save(photo, root / f"images/eye{number}.png")
        save(truth, root / f"masks/MA/eye{number}.png")
    return root


@pytest.fixture
def counts(model):
    def predict(photos, out, **options):
        rows = predict_photos(photos, out, model=model, analyse_all=True, **options)
        assert [str(row["MA_count"]) for row in rows] == [
            row["MA_count"] for row in table(out / "summary.csv")
        ]
        return [row["MA_count"] for row in rows]

    return predict


def contents(out):
    files = (file for file in out.rglob("[!.]*") if file.is_file())
    return {file.relative_to(out): file.read_bytes() for file in files}


def test_a_mark_leaves_the_masks_and_counts_and_is_listed_apart(clinic, counts, tmp_path, passes):
    assert counts(clinic / "images", tmp_path) == [1] * 6
    assert len(passes) == 6
    np.testing.assert_array_equal(
        mask(tmp_path, "eye0", "MA"), Image.open(clinic / "masks/MA/eye0.png")
    )
    assert len(table(tmp_path / "lesions.csv")) == 6
    left_out = table(tmp_path / "camera_marks.csv")
    assert [(row["file"], float(row["x"])) for row in left_out] == [
        (f"eye{number}.png", DUST[0]) for number in range(5)
    ]
    assert '"cameraMarks":[[147,107,154,114]]' in (tmp_path / "report_files/eye0.js").read_text()


def test_a_continued_folder_ends_as_one_call_would(clinic, counts, tmp_path, passes):
    photos = sorted((clinic / "images").iterdir())
    assert counts(photos[:3], tmp_path / "parts") == [2] * 3
    for options, expected in (({}, [1] * 6), ({"camera_marks": False}, [2] * 5 + [1])):
        whole = tmp_path / str(len(options))
        assert counts(photos, tmp_path / "parts", **options) == expected
        assert counts(photos, whole, **options) == expected
        assert contents(tmp_path / "parts") == contents(whole)
    assert len(passes) == 3 * 6


def test_an_edited_mask_outlives_a_new_mark(clinic, counts, tmp_path):
    photos = sorted((clinic / "images").iterdir())
    counts(photos[:3], tmp_path)
    save(np.full(synthetic.SIZE, 255, np.uint8), tmp_path / "masks/eye0_MA.png")
    assert counts(photos, tmp_path) == [1] * 6
    assert mask(tmp_path, "eye0", "MA").all()


def test_saved_marks_serve_a_single_photo(clinic, counts, model, tmp_path):
    photo, first = clinic / "images/eye0.png", tmp_path / "first"
    counts(clinic / "images", first)
    assert len(drjax.load(model)(photo).lesions) == 2
    result = drjax.load(model, camera_marks=first)(photo)
    assert len(result.lesions) == 1
    assert [(mark.x, mark.y) for mark in result.camera_marks] == [DUST]
    assert not result.masks["MA"][DUST[::-1]]
    for out in (tmp_path / "later", first):
        assert counts(photo, out, known_marks=first / "camera_marks.json") == [1]
        assert len(json.loads((out / "camera_marks.json").read_text())) == 1
    with pytest.raises(DrjaxError, match="contradict"):
        counts(photo, first, known_marks=first, camera_marks=False)


def test_evaluate_leaves_out_what_predict_does(clinic, counts, model, tmp_path):
    counts(clinic / "images", tmp_path, probabilities=True)
    of_files = evaluate(clinic, predictions=tmp_path, split="all")
    without = evaluate(clinic, model=model, split="all")
    kept = evaluate(clinic, model=model, split="all", camera_marks=False)
    assert [each["classes"]["MA"]["iou"] for each in (of_files, without, kept)] == [1, 1, 6 / 11]
    assert without["classes"]["MA"]["ap"] == kept["classes"]["MA"]["ap"] < 1
    assert [mark["photos"] for mark in without["camera_marks"]] == [5]
