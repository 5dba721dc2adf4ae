"""Photos that have only a grade, or nothing."""

import logging

import pytest
from PIL import Image

from drjax.config import DataConfig, LesionFreeConfig, SelfTrainingConfig, SplitConfig
from drjax.data.sources import open_dataset
from drjax.data.splits import apart_from, select
from drjax.errors import DrjaxError
from tests.trees import PHOTOS, TEST, TRAIN, drawing, save, write_own

TAUGHT = DataConfig(self_training=SelfTrainingConfig(teacher="shipped"))


def write_photos(root, names, first=200):
    for number, name in enumerate(names, first):
        save(drawing(number)[0], root / name)
    return root


def write_grading(root):
    """IDRiD's grading set as it is published: both splits count from 1, and rows end in commas."""
    header = "Image name,Retinopathy grade,Risk of macular edema ,,,\n"
    grades = {TRAIN: [(0, 0), (1, 0), (2, 0), (3, 2), (0, 0)], TEST: [(4, 2), (0, 0)]}
    tables = {TRAIN: "a. IDRiD_Disease Grading_Training", TEST: "b. IDRiD_Disease Grading_Testing"}
    (root / "2. Groundtruths").mkdir(parents=True)
    for first, (split, own) in zip((200, 300), grades.items(), strict=True):
        stems = [f"IDRiD_{number:03}" for number in range(1, len(own) + 1)]
        write_photos(root / PHOTOS / split, [f"{stem}.jpg" for stem in stems], first)
        rows = [f"{stem},{a},{b},,,\n" for stem, (a, b) in zip(stems, own, strict=True)]
        (root / f"2. Groundtruths/{tables[split]} Labels.csv").write_text(header + "".join(rows))
    return root


def short(samples):
    return [sample.name.removeprefix(f"{PHOTOS}/").replace(" Set/IDRiD_", "") for sample in samples]


def test_idrids_grades_say_what_is_healthy_and_what_a_photo_cannot_hold(shared_idrid, tmp_path):
    dataset = open_dataset([write_grading(tmp_path), shared_idrid])
    healthy = [sample for sample in dataset.samples if sample.healthy]
    assert short(healthy) == ["a. Training001.jpg", "a. Training005.jpg", "b. Testing002.jpg"]
    assert short(select(healthy, "test", SplitConfig())) == ["b. Testing002.jpg"]
    usable = apart_from(dataset.unlabelled, [])
    assert dict(zip(short(usable), (sample.absent for sample in usable), strict=True)) == {
        "a. Training002.jpg": ("HE", "EX", "SE"),
        "a. Training003.jpg": ("EX",),
        "a. Training004.jpg": (),
    }


def test_a_photo_that_repeats_one_with_masks_is_left_out(shared_idrid, tmp_path, caplog):
    folder = write_grading(tmp_path) / PHOTOS / TRAIN
    # One is graded healthy and one diseased, and neither is the same file as its original.
    for name, original in (("001", f"{TEST}/IDRiD_08.jpg"), ("004", f"{TRAIN}/IDRiD_02.jpg")):
        Image.open(shared_idrid / PHOTOS / original).save(folder / f"IDRiD_{name}.jpg", quality=85)
    with caplog.at_level(logging.INFO):
        dataset = open_dataset([shared_idrid, tmp_path])
    assert "Left out 2 photo(s)" in caplog.text
    names = short([*dataset.samples, *dataset.unlabelled])
    assert len(names) == 9 + 5
    assert {"a. Training001.jpg", "a. Training004.jpg"}.isdisjoint(names)


@pytest.mark.parametrize(
    ("names", "table"),
    [
        (["No_DR/a.png", "Mild/b.png", "Proliferate_DR/c.png"], None),
        (["a.png", "b.png", "c.png"], "\ufeffphoto;DR grade\r\nA.PNG;0.0\r\nb;mild\r\nc;\r\n"),
        (["x/a.png", "x/b.png", "x/c.png"], "image,level\nx\\a.png,0\nb,1\ngone,3\n"),
    ],
)
def test_grades_come_from_folders_or_a_table(names, table, tmp_path):
    write_photos(tmp_path, names)
    if table:
        (tmp_path / "grades.csv").write_text(table)
    dataset = open_dataset(tmp_path)
    assert [(sample.name, sample.healthy) for sample in dataset.samples] == [("a.png", True)]
    assert {sample.name: sample.absent for sample in dataset.unlabelled} == {
        "b.png": ("HE", "EX", "SE"),
        "c.png": (),
    }


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("photo,grade\nx/a,7\n", r"grades\.csv, line 2: '7' is not a grade from 0 to 4"),
        ("photo,grade\nx/a,0\nx/a.png,2\n", "line 3: 'x/a.png' has another grade"),
        ("photo,grade\na,0\n", r"'a' could be x/a\.png or y/a\.png"),
        ("photo,score\nx/a,0\n", "needs one column named grade"),
    ],
)
def test_a_faulty_table_is_named_with_its_line(table, message, tmp_path):
    (write_photos(tmp_path, ["x/a.png", "y/a.png"]) / "grades.csv").write_text(table)
    with pytest.raises(DrjaxError, match=message):
        open_dataset(tmp_path)


def test_hrf_is_read_by_its_names_and_its_own_masks_are_no_class(tmp_path):
    write_photos(tmp_path / "images", ["01_h.jpg", "01_g.jpg", "01_dr.JPG"])
    for name in ("mask/01_h_mask.tif", "manual1/01_h.tif"):
        save(drawing(200)[1][0], tmp_path / name)
    dataset = open_dataset(tmp_path)
    assert [sample.name for sample in dataset.samples] == ["01_g.jpg", "01_h.jpg"]
    assert [sample.name for sample in dataset.unlabelled] == ["01_dr.JPG"]


def test_a_plain_folder_is_unlabelled_only_for_a_teacher(shared_idrid, shared_healthy):
    sources = [shared_idrid, shared_healthy]
    dataset = open_dataset(sources, TAUGHT)
    assert (len(dataset.samples), len(dataset.unlabelled)) == (9, 6)
    with pytest.raises(DrjaxError, match="None of these photos has masks"):
        open_dataset(shared_healthy, TAUGHT)
    both = DataConfig(lesion_free=LesionFreeConfig(True), self_training=TAUGHT.self_training)
    with pytest.raises(DrjaxError, match="could be healthy eyes, or be for the teacher"):
        open_dataset(sources, both)


def test_the_other_eye_of_a_held_out_patient_is_not_learnt_from(tmp_path):
    write_own(
        tmp_path / "set", range(1, 5), photo="images/{}_left.png", mask="masks/{1}/{0}_left.png"
    )
    write_photos(tmp_path / "more", ["eye1_right.png", "eye2_right.png", "eye9_right.png"])
    dataset = open_dataset([tmp_path / "set", tmp_path / "more"], TAUGHT)
    usable = apart_from(dataset.unlabelled, held_out=dataset.samples[:1])
    assert [sample.name for sample in usable] == ["eye2_right.png", "eye9_right.png"]
