"""Patients, from the names that clinics give their files."""

import itertools

import numpy as np
import pytest

from drjax.config import DataConfig, LesionFreeConfig, SplitConfig
from drjax.data.datasets.patients import guess_patients
from drjax.data.overlap import groups, photo_numbers
from drjax.data.sources import open_dataset
from drjax.data.splits import divide
from drjax.errors import DrjaxError
from tests.trees import drawing, save, write_own


def guess(paths):
    return guess_patients([(tuple(path.split("/")[:-1]), path.split("/")[-1]) for path in paths])


@pytest.mark.parametrize(
    "habit",
    [
        "{0}_left {0}_right",
        "{0}L {0}R {0}-OD_2",
        "P{0:02}_left_macula P{0:02}_left_disc P{0:02}_right_macula",
        "P{0:02}_left_2024-03-01 P{0:02}_right_2024-09-17",
        "P{0:02}_v1_left P{0:02}_v2_left",
        "{0}_v1_left {0}_visit2_right {0}_baseline_OS",
        "{0}_20240301_left {0}_20250117_left",
        "2024-03-01_{0}_left 2025-01-17_{0}_right",
        "img{0}1_patient_{0}_left img{0}2_patient_{0}_right",
        "left_{0} right_{0}",
        "{0}_macula {0}_disc",
        "{0}_2024-03-01 {0}_2025-01-17",
        "{0}/left {0}/right",
        "{0}/left/a {0}/right/b",
        "left/{0} right/{0}",
        "{0}/2023/left {0}/2024/left",
        "{0}/visit1/a {0}/visit2/b",
        "smith{0}/IMG_{0}1 smith{0}/IMG_{0}2",
        "smith{0}/IMG{0}1_left smith{0}/IMG{0}2_right",
        "smith{0}/fundus_left smith{0}/fundus_right",
        "Patient {0}/1_left Patient {0}/2_left",
        "mild/{0}_left severe/{0}_right",
        "3f2a9c{0:02}-{0}_left b81d07{0:02}-{0}_right",
        "{0}_2024-03-01/left {0}_2025-03-01/left",
        "{0} {0}_followup",
        "{0}_01032024_OD {0}_Mar2025_OD {0}_20240301_10-15-17_OD",
        "{0}_M0_left {0}_T1_left {0}_onh_L",
        "{0}/study1/left {0}/exam507/left",
        "scan{0}_jpg.rf.0a1b scan{0}_jpg.rf.77fe",
    ],
)
def test_each_patients_photos_and_no_others_are_together(habit):
    forms = habit.replace("Patient ", "Patient~").split()
    owners = [number for number in range(1, 13) for _ in forms]
    paths = [form.format(n).replace("~", " ") for n in range(1, 13) for form in forms]
    patients, doubt = guess(paths)
    assert not doubt
    assert all(patients)
    assert len(set(patients)) == len(set(zip(patients, owners, strict=True))) == 12


@pytest.mark.parametrize(
    "form",
    [
        "IDRiD_{:02}",
        "eye{}",
        "007-{:04}-100",
        "{:02}_dr",
        "batch{1}/{0}",
        "2023/IMG_{}",
        "DR_macula_{}",
    ],
)
def test_names_that_hint_at_no_patient_give_none(form):
    assert guess([form.format(n, n % 3) for n in range(30)]) == ([""] * 30, "")


@pytest.mark.parametrize(
    ("paths", "doubt"),
    [
        (
            [f"{n:04}_{shot}" for n in range(5) for shot in (1, 2)],
            "0000_1 and 0000_2 may be of one",
        ),
        ([f"room{n}/{n}{shot:02}" for n in range(6) for shot in range(12)], "such as 'room0'"),
        ([f"{who}/{n}_left" for who in ("ann", "bob", "cy") for n in (1, 2)], "such as 'ann'"),
        ([f"{n}_{shot}_left" for n in range(5) for shot in (1, 2)], "0_1 and 0_2 may be of one"),
        ([f"{500 + n}_{n // 2}_OD" for n in range(10)], "500_0 and 501_0 may be of one"),
    ],
)
def test_an_ambiguous_habit_shows_its_guess(paths, doubt):
    assert doubt in guess(paths).doubt


def write_named(root, stems, folder="", first=0):
    for number, stem in enumerate(stems, first):
        photo, mask = f"images/{folder}{stem}.png", f"masks/{folder}{stem}_{{1}}.png"
        write_own(root, [number], photo=photo, mask=mask)
    return root


def test_a_doubtful_set_is_refused_until_it_takes_the_advice(tmp_path):
    write_named(tmp_path, [f"{n:04}_{shot}" for n in range(3) for shot in (1, 2)])
    with pytest.raises(DrjaxError, match="may be of one patient, '0000'") as refusal:
        open_dataset(tmp_path)
    advice = str(refusal.value).partition("as in ")[2].partition(", or")[0]
    (tmp_path / "dataset.toml").write_text(advice)
    assert [s.patient[-1] for s in open_dataset(tmp_path).samples] == list("001122")


@pytest.mark.parametrize("folds", [None, 2])
def test_a_patient_of_two_sources_is_on_one_side(tmp_path, folds):
    write_named(tmp_path / "clinic", [f"P0{n}_left" for n in range(1, 3)], "test/")
    write_named(tmp_path / "clinic", [f"P0{n}_left" for n in range(3, 9)], "train/", first=2)
    for number in range(2, 10):
        save(drawing(50 + number)[0], tmp_path / f"healthy/P0{number}/right.png")
    sources = [tmp_path / "clinic", tmp_path / "healthy"]
    samples = open_dataset(sources, DataConfig(lesion_free=LesionFreeConfig(enabled=True))).samples
    for seed, fold in itertools.product(range(4), range(folds) if folds else [None]):
        splits = divide(samples, SplitConfig(seed=seed, folds=folds, fold=fold))
        sides = [{s.patient for s in splits[name]} for name in ("train", "validation", "test")]
        assert sum(map(len, sides)) == 9
        assert [s.name for s in splits["test"]] == ["P01_left.png", "P02_left.png", "P02/right.png"]


def test_a_patient_is_one_however_a_spreadsheet_or_macos_spells_them(tmp_path):
    patients = ["0017", "17", "17.0", "170", "M\u00fcller", "MU\u0308LLER", "0", "00"]
    rows = [f"images/eye{number}.png,{patient}" for number, patient in enumerate(patients, 1)]
    (write_own(tmp_path) / "manifest.csv").write_text("\n".join(["photo,patient", *rows]), "utf-8")
    found = [sorted(each.name[3] for each in g) for g in groups(open_dataset(tmp_path).samples)]
    assert sorted(found) == [["1", "2", "3"], ["4"], ["5", "6"], ["7", "8"]]


def test_copies_are_found_as_by_comparing_every_pair():
    rng = np.random.default_rng(0)
    bits = rng.random((1500, 256)) < 0.5
    for copy, flips in enumerate(rng.integers(0, 48, 500), 1000):
        bits[copy] = bits[copy - 1000] ^ (rng.permutation(256) < flips)
    numbers = photo_numbers((*(row.tobytes().hex() for row in np.packbits(bits, 1)), "", ""))
    signs = np.where(bits, 1.0, -1.0)
    np.testing.assert_array_equal(numbers[:-2, None] == numbers[:-2], signs @ signs.T >= 256 - 80)
    assert numbers[-1] != numbers[-2]
