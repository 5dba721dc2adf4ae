"""No edit of a user's is lost, and every photo gets a row."""

import shutil

import numpy as np
import pytest

from drjax.errors import DrjaxError
from drjax.evaluation import evaluate
from drjax.prediction import predict_photos
from tests.helpers import saved
from tests.trees import drawing, save, save_dicom, write_own


@pytest.fixture
def predict(tmp_path):
    write_own(tmp_path / "set", (1, 2))
    models = {seed: saved(tmp_path / f"model{seed}", seed) for seed in (1, 2)}

    def call(photos="set/images", seed=1, **options):
        return predict_photos(tmp_path / photos, tmp_path / "out", model=models[seed], **options)

    return call


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("[!.]*") if file.is_file()}


@pytest.mark.parametrize("name", ["masks/eye1_MA.png", "overlays/eye2.jpg", "summary.csv"])
def test_an_edited_file_is_never_replaced(predict, tmp_path, name):
    predict()
    edited = tmp_path / "out" / name
    edited.write_bytes(edited.read_bytes()[:-1] + b"!")
    before = contents(tmp_path / "out")
    with pytest.raises(DrjaxError, match=f"{name} is not as drjax wrote it"):
        predict(seed=2)
    assert contents(tmp_path / "out") == before
    edited.rename(tmp_path / "mine")
    assert [row["status"] for row in predict(seed=2)] == ["ok", "ok"]


def test_corrected_masks_stay_while_more_photos_are_added(predict, tmp_path, caplog):
    predict()
    for name in ("eye1_MA", "eye4_MA", "drawn by me"):
        save(np.eye(120, 170, dtype=bool), tmp_path / f"out/masks/{name}.png")
    before = contents(tmp_path / "out/masks")
    write_own(tmp_path / "set", [3])
    assert len(predict()) == 3
    assert "Kept 1 edited file(s)" in caplog.text
    write_own(tmp_path / "set", [4])
    with pytest.raises(DrjaxError, match=r"eye4_MA\.png is not as drjax wrote it"):
        predict()
    assert before.items() <= contents(tmp_path / "out/masks").items()


def test_another_patients_photo_of_the_same_name_replaces_nothing(predict, tmp_path):
    predict()
    save(drawing(7)[0], tmp_path / "other/eye1.jpg")
    with pytest.raises(DrjaxError, match="results of another photo named eye1"):
        predict("other")
    shutil.rmtree(tmp_path / "out/report_files")
    with pytest.raises(DrjaxError, match="results of another photo named eye1"):
        predict("other")
    shutil.move(tmp_path / "set", tmp_path / "moved")
    assert len(predict("moved/images", seed=2)) == 2


def test_every_photo_gets_a_row(predict, tmp_path):
    folder, photo = tmp_path / "odd", drawing(1)[0]
    for name in ("a.ppm", "b.webp", "c.jfif", "e.png", "e.jpg/f.png", f"{'n' * 250}.png"):
        save(photo, folder / name)
    save_dicom(photo, folder / "IM000001")
    save_dicom(photo, folder / "1.2.840.5")
    (folder / "phone.heic").write_bytes(b"?")
    (folder / "loop.jpg").symlink_to("loop.jpg")
    (folder / "notes.txt").write_text("Not a photo.")
    rows = {row["file"][:9]: row for row in predict("odd", analyse_all=True)}
    assert len(rows) == 10
    failed = {name for name, row in rows.items() if row["status"] != "ok"}
    assert failed - {"e.png", "e.jpg/f.p"} == {"phone.hei", "loop.jpg", "n" * 9}
    assert len(failed) == 4
    assert all(rows[name]["message"] for name in failed)


def test_a_photo_a_thousand_folders_deep_is_one_failed_row(predict, tmp_path):
    folders = [tmp_path / "set/images"]
    for _ in range(1100):
        folders.append(folders[-1] / "d")
        folders[-1].mkdir()
    save(drawing(1)[0], folders[-1] / "eye.png")
    try:
        assert [row["status"] for row in predict()] == ["failed", "ok", "ok"]
    finally:
        # `shutil.rmtree` can't go this deep.
        (folders[-1] / "eye.png").unlink()
        for folder in reversed(folders[1:]):
            folder.rmdir()


@pytest.mark.parametrize("part", ["", "masks", "probabilities"])
def test_predicts_folder_scores_as_its_model_does(tmp_path, part):
    data = write_own(tmp_path / "set", (1, 2, 3))
    thresholds = {"MA": 0.3, "HE": 0.7, "EX": 0.4}
    model = saved(tmp_path / "model", 3, classes=tuple(thresholds), thresholds=thresholds)
    predict_photos(data / "images", tmp_path / "out", model=saved(tmp_path / "earlier"))
    options = {"model": model, "probabilities": True}
    predict_photos([data / "images/eye1.png"], tmp_path / "out", **options)
    with pytest.raises(DrjaxError, match="no file for 2 of the 3 photos"):
        evaluate(data, predictions=tmp_path / "out" / part, split="all")
    predict_photos(data / "images", tmp_path / "out", **options)
    ours = evaluate(data, predictions=tmp_path / "out" / part, split="all")["classes"]
    theirs = evaluate(data, model=model, split="all")["classes"]
    assert list(ours) == list(theirs)
    for name, scores in theirs.items():
        assert ours[name]["iou"] == scores["iou"]
        assert ours[name]["ap"] == pytest.approx(scores["ap"], abs=1e-3)


def test_results_are_not_scored_against_other_photos_of_their_names(predict, tmp_path):
    predict()
    save(drawing(9)[0], tmp_path / "set/images/eye1.png")
    with pytest.raises(DrjaxError, match=r"no file for 1 of the 2 photos, such as eye1\.png"):
        evaluate(tmp_path / "set", predictions=tmp_path / "out", split="all")
