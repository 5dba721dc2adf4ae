"""IDRiD by name, as a user of TFDS would ask for it."""

import shutil

import numpy as np
import pytest
import tensorflow_datasets as tfds

import drjax.data.idrid  # noqa: F401
from drjax.errors import DrjaxError
from tests.trees import drawing


@pytest.fixture
def data_dir(shared_idrid, tmp_path):
    (manual := tmp_path / "downloads/manual").mkdir(parents=True)
    shutil.make_archive(manual / "A. Segmentation", "zip", shared_idrid.parent)
    return tmp_path


def test_an_example_holds_plain_arrays_also_once_the_zip_is_gone(data_dir):
    assert len(tfds.data_source("idrid/full", split="train", data_dir=data_dir)) == 6
    shutil.rmtree(data_dir / "downloads")
    source = tfds.data_source("idrid/full", split="test", data_dir=data_dir)
    example, (image, masks) = source[1], drawing(8)
    assert (len(source), example["name"]) == (3, b"IDRiD_08.jpg")
    assert (example["image"].dtype, example["masks"].dtype) == (np.uint8, bool)
    assert np.abs(example["image"].astype(int) - image).mean() < 3
    np.testing.assert_array_equal(example["masks"], np.moveaxis(masks, 0, -1))
    # Drawn lesions never overlap.
    np.testing.assert_array_equal(example["label"], np.tensordot(np.arange(1, 6), masks, 1))


@pytest.mark.slow
@pytest.mark.parametrize(("config", "frames"), [("resized", 3), ("patches", 12)])
def test_the_papers_variants_have_frames_of_1024_by_2048(data_dir, config, frames):
    source = tfds.data_source(f"idrid/{config}", split="test", data_dir=data_dir)
    shapes = [source[frames - 1][key].shape for key in ("image", "masks", "label")]
    assert (len(source), shapes) == (frames, [(1024, 2048, 3), (1024, 2048, 5), (1024, 2048)])


def test_without_the_zip_it_says_what_to_download(tmp_path):
    (tmp_path / "downloads/manual").mkdir(parents=True)
    with pytest.raises((AssertionError, DrjaxError), match=r"A\. Segmentation\.zip"):
        tfds.data_source("idrid/full", data_dir=tmp_path)
