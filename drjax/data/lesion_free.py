"""A plain folder or zip of photos that a recipe declares free of lesions."""

from collections.abc import Sequence
from importlib.resources.abc import Traversable

from drjax.classes import CLASSES, lesion_classes
from drjax.data.collection import Collection, LabelledPhoto, PhotoFiles, children, images_by_stem
from drjax.errors import DrjaxError

NAME = "lesion_free"


def read(root: Traversable, names: Sequence[str]) -> Collection | None:
    """The photos directly in `root`, or those of these `names`. Their discs are ungraded.

    Named photos may lie in sub-folders, so that a published set can be given as it comes.
    """
    if names:
        photos = _find(root, set(names))
        if missing := sorted(set(names) - photos.keys()):
            raise DrjaxError(
                f"{root} is no known data set, and lacks {len(missing)} of the recipe's "
                f"{len(names)} lesion-free photos, such as {missing[0]}. If all its photos are "
                "free of lesions, add --config.data.lesion_free.photos='()'."
            )
    else:
        photos = images_by_stem([root])
    files: list[LabelledPhoto] = [PhotoFiles(photos[stem], {}) for stem in sorted(photos)]
    return Collection(NAME, {"train": files}, lesion_classes(CLASSES)) if files else None


def _find(folder: Traversable, names: set[str]) -> dict[str, Traversable]:
    found = {stem: file for stem, file in images_by_stem([folder]).items() if stem in names}
    for below in (_find(child, names) for child in children(folder) if child.is_dir()):
        for stem in below.keys() & found.keys():
            raise DrjaxError(f"{found[stem]} and {below[stem]} have the same name. Remove one.")
        found |= below
    return found
