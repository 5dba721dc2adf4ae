"""The layout of DIARETDB1 (Kauppi et al. 2007), the set of the paper's lesion-level test."""

from importlib.resources.abc import Traversable

import numpy as np
from jaxtyping import Bool

from drjax.classes import CLASSES, OPTIC_DISC
from drjax.data.dataset import Dataset, Sample
from drjax.data.datasets.files import sample_of_files
from drjax.data.images import decode_photo
from drjax.errors import DrjaxError

MARKER = "images/ddb1_groundtruth"
_PHOTOS = "images/ddb1_fundusimages"
_LISTS = {"train": "traindatasets/trainset.txt", "test": "testdatasets/testset.txt"}
_FOLDERS = {"MA": "redsmalldots", "HE": "hemorrhages", "EX": "hardexudates", "SE": "softexudates"}
# 75% of the 252 that means all its graders were sure.
_LESION_CONFIDENCE = 189


def read(root: Traversable) -> Dataset:
    """Reads the set's `resources` folder. The optic disc is not annotated."""
    samples = []
    for split, listing in _LISTS.items():
        if (root / listing).is_file():
            names = (root / listing).read_text("utf-8-sig").split()
            samples += [_sample(root, name, split) for name in names]
    if not samples:
        raise DrjaxError(f"{root} lacks {' and '.join(_LISTS.values())}. Unpack DIARETDB1 again.")
    return Dataset("diaretdb1", CLASSES, samples)


def _sample(root: Traversable, name: str, split: str) -> Sample:
    photo = root / _PHOTOS / name
    masks = {key: root / MARKER / folder / name for key, folder in _FOLDERS.items()}
    for file in (photo, *masks.values()):
        if not file.is_file():
            raise DrjaxError(f"{file} is listed but missing. Unpack DIARETDB1 again.")
    return sample_of_files(photo, split, masks, unannotated=[OPTIC_DISC], decode=_confident)


def _confident(content: bytes, name: str) -> Bool[np.ndarray, "height width"]:
    return decode_photo(content, name)[..., 0] >= _LESION_CONFIDENCE
