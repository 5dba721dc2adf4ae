import os
import shutil
import sys
import zipfile

import numpy as np
import pytest

from drjax.classes import CLASSES
from drjax.data import synthetic
from drjax.data.cache import framed
from drjax.data.framing import Framing
from drjax.data.sources import open_dataset
from drjax.errors import DrjaxError
from tests.trees import MASKS, PHOTOS, TEST, TRAIN, drawing, mask_path, red_palette, save


def zipped(root, target):
    return shutil.make_archive(str(target), "zip", root.parent, root.name)


def test_photos_and_masks_come_back_as_saved(idrid, empty_cache):
    dataset = open_dataset(idrid)
    assert [sample.split for sample in dataset.samples] == ["train"] * 6 + ["test"] * 3
    for number, sample in enumerate(dataset.samples, 1):
        image, planes = drawing(number)
        decoded, masks = sample.read()
        assert sample.name == f"IDRiD_{number:02}.jpg"
        assert np.abs(decoded.astype(int) - image).mean() < 3
        np.testing.assert_array_equal(masks, planes)
        assert sample.pixels == tuple(planes.sum((1, 2)))
    assert all(dataset.samples[0].annotated)
    assert "tensorflow" not in sys.modules


def test_every_way_to_point_at_idrid_is_the_same_data_set(idrid, tmp_path, empty_cache):
    samples = open_dataset(idrid).samples
    (tmp_path / "zips").mkdir()
    archive = zipped(idrid, tmp_path / "zips" / "A. Segmentation")
    shutil.copytree(idrid, tmp_path / "kaggle" / "A.%20Segmentation" / idrid.name)
    save(drawing(1)[0], idrid.parent / "B. Disease Grading" / PHOTOS / TRAIN / "IDRiD_001.jpg")
    for junk in (".DS_Store", "._IDRiD_01.jpg", "Thumbs.db"):
        (idrid / PHOTOS / TRAIN / junk).write_bytes(b"junk")
    with zipfile.ZipFile(archive, "a") as file:
        file.writestr(f"__MACOSX/{idrid.name}/{MASKS}/._x.tif", "junk")
    for source in (archive, tmp_path / "zips", idrid.parent, tmp_path / "kaggle"):
        assert open_dataset(source).samples == samples
    assert len(list(empty_cache.rglob("*.zip"))) == len(samples)


def test_a_corrected_mask_is_picked_up(idrid):
    assert open_dataset(idrid).samples[0].pixels[0] != 1
    dot = np.zeros((120, 170), bool)
    dot[5, 5] = True
    save(red_palette(dot), mask_path(idrid, 1, "MA"))
    assert open_dataset(idrid).samples[0].pixels[0] == 1


@pytest.mark.parametrize("missing", [PHOTOS, MASKS])
def test_without_a_test_folder_only_training_photos_remain(idrid, missing):
    shutil.rmtree(idrid / missing / TEST)
    assert {sample.split for sample in open_dataset(idrid).samples} == {"train"}


@pytest.mark.parametrize(
    ("name", "mask", "message"),
    [
        ("IDRiD_44_MA.tif", np.eye(120, 170, dtype=bool), "IDRiD_44_MA.tif has no photo"),
        ("IDRiD_01_XX.tif", np.eye(120, 170, dtype=bool), "IDRiD_01_XX.tif must end in"),
        ("IDRiD_01_MA.tif", np.eye(60, 85, dtype=bool), "IDRiD_01_MA.tif is 85x60"),
        ("IDRiD_01_MA.tif", np.ones((120, 170), bool), "IDRiD_01_MA.tif marks the whole"),
    ],
)
def test_a_wrong_mask_is_named_and_the_set_does_not_count_as_prepared(
    idrid, empty_cache, name, mask, message
):
    save(mask, mask_path(idrid, 1, "MA").with_name(name))
    with pytest.raises(DrjaxError, match=message):
        open_dataset(idrid)
    with pytest.raises(DrjaxError, match="no IDRiD is prepared"):
        open_dataset()


def test_a_lost_class_folder_is_not_read_as_healthy(idrid):
    for number in range(20, 24):
        save(drawing(1)[0], idrid / PHOTOS / TRAIN / f"IDRiD_{number}.jpg")
    shutil.rmtree(mask_path(idrid, 1, "MA").parent)
    with pytest.raises(DrjaxError, match="no folder of MA masks"):
        open_dataset(idrid)


def test_wrong_paths_say_where_to_get_idrid(idrid, tmp_path):
    archive = zipped(idrid, tmp_path / "cut")
    os.truncate(archive, 5000)
    for source, cause in [
        (tmp_path / "gone", "doesn't exist"),
        (idrid / PHOTOS, "It has a. Training Set/"),
        (archive, "only part of one"),
    ]:
        with pytest.raises(DrjaxError, match=f"(?s){cause}.*ieee-dataport"):
            open_dataset(source)


def test_without_a_source_the_variable_then_the_tfds_directory_is_used(
    idrid, empty_cache, monkeypatch
):
    manual = empty_cache / "downloads" / "manual"
    manual.mkdir(parents=True)
    zipped(idrid, manual / "A. Segmentation")
    samples = open_dataset().samples
    shutil.rmtree(manual)
    assert open_dataset().samples == samples

    mask_path(idrid, 1, "MA").unlink()
    monkeypatch.setenv("DRJAX_DATA", str(idrid))
    assert open_dataset().samples != samples
    monkeypatch.delenv("DRJAX_DATA")
    with pytest.raises(DrjaxError, match="2 different copies"):
        open_dataset()


def test_patches_are_the_quadrants_of_the_resized_photo_and_keep_its_split(shared_idrid):
    native = open_dataset(shared_idrid)
    whole, patches = (
        framed(native, Framing("resized", 1 / 8)),
        framed(native, Framing("patches", 1 / 16)),
    )
    assert [(r.name, r.split) for r in patches] == [
        (r.name, r.split) for r in native.samples for _ in range(4)
    ]
    (image, masks), quadrant = whole[0].read(), patches[1].read()
    assert image.shape == (128, 256, 3)
    np.testing.assert_array_equal(quadrant[0], image[:64, 128:])
    np.testing.assert_array_equal(quadrant[1], masks[:, :64, 128:])


@pytest.fixture
def diaretdb1(tmp_path):
    root = tmp_path / "diaretdb1_v_1_1" / "resources"
    confidence = np.zeros((120, 170), np.uint8)
    confidence[10, :4] = 126, 188, 189, 252
    for number in (1, 2, 3):
        name = f"image{number:03}.png"
        save(drawing(number)[0], root / "images/ddb1_fundusimages" / name)
        for row, folder in enumerate(
            ["redsmalldots", "hemorrhages", "hardexudates", "softexudates"]
        ):
            save(np.roll(confidence, row, 0), root / "images/ddb1_groundtruth" / folder / name)
    for split, names in (("train", "image002.png\r\n"), ("test", "image001.png\nimage003.png\n\n")):
        (root / f"{split}datasets").mkdir()
        (root / f"{split}datasets" / f"{split}set.txt").write_text(names)
    return root


def test_diaretdb1_is_thresholded_at_189_with_the_disc_ungraded(diaretdb1):
    dataset = open_dataset(diaretdb1.parent)
    assert [(r.split, r.name[-5]) for r in dataset.samples] == [
        ("train", "2"),
        ("test", "1"),
        ("test", "3"),
    ]
    assert dataset.samples[0].annotated == (True, True, True, True, False)
    marked = np.argwhere(dataset.samples[0].read()[1]).tolist()
    assert marked == [[plane, 10 + plane, column] for plane in range(4) for column in (2, 3)]


def test_a_missing_diaretdb1_map_is_named(diaretdb1):
    (diaretdb1 / "images/ddb1_groundtruth/hemorrhages/image003.png").unlink()
    with pytest.raises(DrjaxError, match=r"hemorrhages/image003\.png is listed but missing"):
        open_dataset(diaretdb1)


def test_synthetic_photos_are_seeded_and_hold_every_class():
    dataset = open_dataset("synthetic")
    assert np.all(np.sum([sample.pixels for sample in dataset.samples[:5]], axis=0) > 0)
    assert len({sample.digest for sample in dataset.samples}) == 52
    np.testing.assert_array_equal(dataset.samples[3].read_image(), synthetic.draw(3)[0])


@pytest.mark.slow
def test_the_real_idrid(real_idrid):
    samples = open_dataset(real_idrid).samples
    assert [sample.split for sample in samples] == ["train"] * 54 + ["test"] * 27
    assert {tuple(sample.size) for sample in samples} == {(2848, 4288)}
    holds = np.array([sample.pixels for sample in samples]) > 0
    assert holds.sum() == 363
    assert holds[:, CLASSES.index("SE")].sum() == 40
    assert samples[80].pixels[CLASSES.index("EX")] == 312_918
