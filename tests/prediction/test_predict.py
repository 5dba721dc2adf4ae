import csv
import io
import shutil

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from drjax import predict
from drjax.classes import CLASSES
from drjax.errors import DrjaxError
from drjax.prediction import predict_photos
from drjax.prediction.inputs import find_photos
from tests.trees import diseased_sample, save

PHOTO = diseased_sample(3)


def table(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def mask(out, stem, name="EX"):
    return np.asarray(Image.open(out / f"masks/{stem}_{name}.png"))


def test_files_and_tables_agree(tmp_path):
    save(PHOTO, tmp_path / "in/left/eye.png")
    out = tmp_path / "out"
    predict_photos(tmp_path / "in", out, probabilities=True)
    (summary,), lesions = table(out / "summary.csv"), table(out / "lesions.csv")
    assert (summary["file"], summary["status"]) == ("left/eye.png", "ok")
    assert len(lesions) > 3
    for name in CLASSES[:4]:
        levels = mask(out, "left/eye", name)
        assert levels.shape == PHOTO.shape[:2]
        assert set(np.unique(levels)) <= {0, 255}
        own = [row for row in lesions if row["class"] == name]
        assert (
            int(summary[f"{name}_count"]) == len(own) == ndimage.label(levels, np.ones((3, 3)))[1]
        )
        area = sum(int(row["area_px"]) for row in own)
        assert int(summary[f"{name}_area_px"]) == area == np.count_nonzero(levels)
        shares = np.asarray(Image.open(out / f"probabilities/left/eye_{name}.png"))
        assert shares.dtype == np.uint16
        assert (shares[levels > 0] > 0.09 * 65535).all()
    in_discs = int(lesions[0]["area_px"]) / np.count_nonzero(mask(out, "left/eye", "OD"))
    assert float(lesions[0]["area_discs"]) == pytest.approx(in_discs, abs=1e-6)
    assert Image.open(out / "overlays/left/eye.jpg").size == PHOTO.shape[1::-1]


def test_photos_as_users_save_them_give_the_same_masks_and_no_exif(tmp_path):
    image, exif, folder = Image.fromarray(PHOTO), Image.Exif(), tmp_path / "clínica 1"
    exif[0x0112], exif[0x010E] = 6, "PATIENT-0042"
    save(image, folder / "plain.png")
    save(image, folder / "œil droit.TIFF")
    save(image, folder / "bitmap.bmp")
    save(image.convert("RGBA"), folder / "alpha.png")
    save(image.rotate(90, expand=True), folder / "turned.png", exif=exif)
    predict_photos(folder, tmp_path / "out")
    for stem in ("œil droit", "bitmap", "alpha", "turned"):
        np.testing.assert_array_equal(mask(tmp_path / "out", stem), mask(tmp_path / "out", "plain"))
    assert not any(b"PATIENT" in file.read_bytes() for file in tmp_path.glob("out/**/*.*"))


def test_bad_files_get_a_row_and_stop_no_other(tmp_path, monkeypatch):
    monkeypatch.setattr(predict, "set_up_process", lambda **_: None)
    folder, whole = tmp_path / "in", io.BytesIO()
    Image.fromarray(PHOTO).save(whole, "JPEG")
    save(PHOTO, folder / "=1+1.jpg")
    save(PHOTO[..., 1], folder / "grey.png")
    save(0 * PHOTO, folder / "black.png")
    for junk in (".DS_Store", "._x.jpg", "Thumbs.db", "__MACOSX/x.jpg", "notes.txt", "empty.jpg"):
        (folder / junk).parent.mkdir(exist_ok=True)
        (folder / junk).touch()
    (folder / "cut.jpg").write_bytes(whole.getvalue()[:3000])
    monkeypatch.setenv("HOME", str(tmp_path))
    assert (
        predict.main(
            [
                str(folder),
                str(folder / "Thumbs.db"),
                "--out=~/out",
            ]
        )
        == 1
    )
    rows = {row["file"].removeprefix("in/"): row for row in table(tmp_path / "out/summary.csv")}
    assert {name: (row["status"], row["MA_count"] != "") for name, row in rows.items()} == {
        "=1+1.jpg": ("ok", True),
        "black.png": ("no_retina", False),
        "cut.jpg": ("unreadable", False),
        "empty.jpg": ("unreadable", False),
        "grey.png": ("no_retina", False),
    }
    assert "truncated" in rows["cut.jpg"]["message"]


@pytest.mark.parametrize("place", ["results", "."])
def test_results_inside_the_input_are_passed_over_and_never_go_stale(tmp_path, place):
    save(PHOTO, tmp_path / "eye.png")
    predict_photos(tmp_path, tmp_path / place, probabilities=True)
    save(0 * PHOTO, tmp_path / "eye.png")
    assert len(predict_photos(tmp_path, tmp_path / place)) == 1
    assert not list((tmp_path / place).glob("[mop]*/eye*"))


def test_a_users_own_masks_and_inputs_are_never_overwritten(tmp_path):
    save(PHOTO, tmp_path / "eye.png")
    save(PHOTO, tmp_path / "masks/eye_MA.png")
    with pytest.raises(DrjaxError, match="masks was not written by drjax predict"):
        predict_photos(tmp_path / "eye.png", tmp_path)
    (tmp_path / "predict.json").write_text('{"mine": 1}')
    with pytest.raises(DrjaxError, match="masks was not written by drjax predict"):
        predict_photos(tmp_path / "eye.png", tmp_path)
    shutil.rmtree(tmp_path / "masks")
    (tmp_path / "predict.json").unlink()
    predict_photos(tmp_path / "eye.png", tmp_path)
    with pytest.raises(DrjaxError, match="lies among the results"):
        predict_photos(tmp_path / "overlays/eye.jpg", tmp_path)


@pytest.mark.parametrize(
    ("arguments", "stems"),
    [
        (["a"], ["1_jpg_", "1_png", "1_jpg", "b/1"]),
        (["a/b", "c"], ["b/1", "c/b/1"]),
        (["a/b", "c/b"], ["a/b/1", "c/b/1"]),
        (["a/1.png", "c/b/1.jpg", "a/1.png"], ["1_png", "1_jpg"]),
    ],
)
def test_no_two_photos_share_an_output(tmp_path, arguments, stems):
    for name in ("a/1.jpg", "a/1.png", "a/1_jpg.bmp", "a/b/1.jpg", "c/b/1.jpg"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "c/b/loop").symlink_to(tmp_path / "c/b")
    assert [each.stem for each in find_photos([tmp_path / a for a in arguments])] == stems
