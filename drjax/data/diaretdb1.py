"""The layout of DIARETDB1 (Kauppi et al. 2007), the set of the paper's lesion-level test."""

from importlib.resources.abc import Traversable

import numpy as np
from jaxtyping import Bool

from drjax.data.collection import Collection, LabelledPhoto, PhotoFiles
from drjax.data.images import decode_photo
from drjax.errors import DrjaxError

MARKER = "images/ddb1_groundtruth"
_PHOTOS = "images/ddb1_fundusimages"
_LISTS = {"train": "traindatasets/trainset.txt", "test": "testdatasets/testset.txt"}
_FOLDERS = {"MA": "redsmalldots", "HE": "hemorrhages", "EX": "hardexudates", "SE": "softexudates"}
# 75% of the 252 that means all its graders were sure.
_LESION_CONFIDENCE = 189


def read(root: Traversable) -> Collection:
    """`root` is the set's `resources` folder. The optic disc is ungraded."""
    splits: dict[str, list[LabelledPhoto]] = {}
    for split, listing in _LISTS.items():
        if (root / listing).is_file() and (
            names := (root / listing).read_text("utf-8-sig").split()
        ):
            splits[split] = [_files(root, name) for name in names]
    if not splits:
        raise DrjaxError(f"{root} lacks {' and '.join(_LISTS.values())}. Unpack DIARETDB1 again.")
    return Collection("diaretdb1", splits, graded=tuple(_FOLDERS))


def _files(root: Traversable, name: str) -> PhotoFiles:
    photo = root / _PHOTOS / name
    masks = {key: root / MARKER / folder / name for key, folder in _FOLDERS.items()}
    for file in (photo, *masks.values()):
        if not file.is_file():
            raise DrjaxError(f"{file} is listed but missing. Unpack DIARETDB1 again.")
    return PhotoFiles(photo, masks, _confident)


def _confident(content: bytes, name: str) -> Bool[np.ndarray, "height width"]:
    return decode_photo(content, name)[..., 0] >= _LESION_CONFIDENCE
