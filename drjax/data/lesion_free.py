"""A plain folder or zip of photos that a recipe declares free of lesions."""

from collections.abc import Sequence
from importlib.resources.abc import Traversable

from drjax.classes import CLASSES, lesion_classes
from drjax.data.collection import Collection, LabelledPhoto, PhotoFiles
from drjax.data.listing import children, images_by_stem
from drjax.errors import DrjaxError

NAME = "lesion_free"


def read(root: Traversable, names: Sequence[str]) -> Collection:
    """All photos in `root` and its sub-folders, or those of these `names`. Discs are ungraded."""
    photos = _find(root, set(names))
    if missing := sorted(set(names) - photos.keys()):
        raise DrjaxError(
            f"{root} is no known data set, and lacks {len(missing)} of the recipe's "
            f"{len(names)} lesion-free photos, such as {missing[0]}. If all its photos are "
            "free of lesions, add --config.data.lesion_free.photos='()'."
        )
    if not photos:
        raise DrjaxError(f"{root} is no known data set, and holds no photos.")
    files: list[LabelledPhoto] = [PhotoFiles(photos[stem], {}) for stem in sorted(photos)]
    return Collection(NAME, {"train": files}, lesion_classes(CLASSES))


def _find(folder: Traversable, names: set[str]) -> dict[str, Traversable]:
    found = {s: file for s, file in images_by_stem([folder]).items() if s in names or not names}
    for below in (_find(child, names) for child in children(folder) if child.is_dir()):
        for stem in below.keys() & found.keys():
            raise DrjaxError(f"{found[stem]} and {below[stem]} have the same name. Remove one.")
        found |= below
    return found
