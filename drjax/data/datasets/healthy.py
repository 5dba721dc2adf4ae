"""A plain folder or zip of photos that a recipe declares free of lesions."""

import dataclasses
from collections.abc import Sequence
from importlib.resources.abc import Traversable

from drjax.classes import CLASSES, OPTIC_DISC
from drjax.data.dataset import Dataset
from drjax.data.datasets.files import sample_of_files
from drjax.data.listing import children, images_by_stem
from drjax.errors import DrjaxError

NAME = "lesion_free"


def read(root: Traversable, names: Sequence[str]) -> Dataset:
    """Reads all photos below `root`, or those of these `names`. Their discs are not annotated."""
    photos = _find(root, set(names))
    if missing := sorted(set(names) - photos.keys()):
        raise DrjaxError(
            f"{root} is no known data set, and lacks {len(missing)} of the recipe's "
            f"{len(names)} lesion-free photos, such as {missing[0]}. If all its photos are "
            "free of lesions, add --config.data.lesion_free.photos='()'."
        )
    if not photos:
        raise DrjaxError(f"{root} is no known data set, and holds no photos.")
    samples = (
        sample_of_files(photos[stem], "train", {}, unannotated=[OPTIC_DISC])
        for stem in sorted(photos)
    )
    return Dataset(NAME, CLASSES, [dataclasses.replace(each, healthy=True) for each in samples])


def _find(folder: Traversable, names: set[str]) -> dict[str, Traversable]:
    found = {s: file for s, file in images_by_stem([folder]).items() if s in names or not names}
    for below in (_find(child, names) for child in children(folder) if child.is_dir()):
        if stem := min(below.keys() & found.keys(), default=None):
            raise DrjaxError(f"{found[stem]} and {below[stem]} have the same name. Remove one.")
        found |= below
    return found
