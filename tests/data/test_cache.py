"""The cache holds pixels only, redoes one photo at a time, and leaves nothing behind."""

import gc
import shutil
import subprocess
import sys
import zipfile

import numpy as np
from PIL import Image

from drjax.config import DataConfig, LesionFreeConfig
from drjax.data.cache import framed
from drjax.data.framing import Framing
from drjax.data.listing import files_below
from drjax.data.sources import open_dataset
from tests.trees import PHOTOS, TRAIN, drawing, save, save_dicom, write_own

FRAMING = Framing("retina", 0.1)


def entries(cache):
    return {file: file.stat().st_mtime_ns for file in cache.rglob("*.zip")}


def test_a_corrected_mask_redoes_only_its_photo_and_spares_a_run_in_progress(tmp_path, empty_cache):
    root = write_own(tmp_path / "set", range(1, 5))
    in_use = framed(open_dataset(root), FRAMING)
    before, old_masks = entries(empty_cache), in_use[0].read()[1]
    save(np.eye(120, 170, dtype=bool), root / "masks/MA/eye1.png")
    framed(open_dataset(root), FRAMING)
    np.testing.assert_array_equal(in_use[0].read()[1], old_masks)
    del in_use
    gc.collect()
    open_dataset(root)
    after = entries(empty_cache)
    assert (len(before), len(after), len(before.items() & after.items())) == (8, 8, 6)


def test_a_moved_set_keeps_its_entries_and_a_deleted_one_loses_them(tmp_path, empty_cache):
    open_dataset(write_own(tmp_path / "set", [1, 2]))
    before = entries(empty_cache)
    open_dataset((tmp_path / "set").rename(tmp_path / "moved"))
    assert entries(empty_cache) == before
    shutil.rmtree(tmp_path / "moved")
    gc.collect()
    open_dataset(write_own(tmp_path / "other", [3]))
    assert len(entries(empty_cache)) == 1


def test_an_entry_that_a_power_cut_emptied_is_made_again(tmp_path, empty_cache):
    samples = open_dataset(write_own(tmp_path / "set", [1, 2])).samples
    min(entries(empty_cache)).write_bytes(b"")
    assert open_dataset(tmp_path / "set").samples == samples


def test_no_tag_of_any_source_reaches_the_cache(idrid, tmp_path, empty_cache):
    exif = Image.Exif()
    exif[270] = "PATIENT-0042"
    save(drawing(1)[0], idrid / PHOTOS / TRAIN / "IDRiD_01.jpg", exif=exif, comment="PATIENT")
    save(drawing(30)[0], tmp_path / "healthy/a.jpg", exif=exif)
    save_dicom(drawing(31)[0], tmp_path / "healthy/b.dcm")
    framed(
        open_dataset(
            [idrid, tmp_path / "healthy"], DataConfig(lesion_free=LesionFreeConfig(enabled=True))
        ),
        FRAMING,
    )
    archives = list(map(zipfile.ZipFile, entries(empty_cache)))
    assert len(archives) == 22
    assert not any(b"PATIENT" in each.read(name) for each in archives for name in each.namelist())


_FEW_FILES = """
import resource, sys
from drjax.data.sources import open_dataset
resource.setrlimit(resource.RLIMIT_NOFILE, (48, 48))
print(sum(sample.read()[1].any() for sample in open_dataset(sys.argv[1]).samples))
"""


def test_many_photos_need_few_open_files(tmp_path):
    photo, mask = drawing(1)[0][:16, :16], np.eye(16, dtype=bool)
    for number in range(900):
        save(photo, tmp_path / f"images/{number}/right.png")
        save(mask, tmp_path / f"masks/MA/{number}/right.png")
    assert subprocess.check_output([sys.executable, "-c", _FEW_FILES, tmp_path]).strip() == b"900"


def test_folders_that_link_to_each_other_are_listed_once(tmp_path):
    for name in "abcdef":
        save(drawing(1)[0], tmp_path / name / "eye.png")
        for other in "abcdef":
            (tmp_path / name / f"to_{other}").symlink_to(tmp_path / other)
    assert list(map(str, files_below(tmp_path))) == [f"{name}/eye.png" for name in "abcdef"]
