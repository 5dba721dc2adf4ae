"""What the names of folders say of the files in them: their role, their split and their class."""

import functools
import re
from pathlib import PurePosixPath
from typing import NamedTuple

from drjax.classes import CLASSES, kind

PHOTO, MASK = "photo", "mask"
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_MASK_WORDS = "masks?|labels?|annotations?|gt|ground[ _-]?truths?|segmentations|segmentationclass"
# As in `masks`, `HE_masks`, nnU-Net's `imagesTr` and e-ophtha's `Annotation_EX`.
_ROLE = re.compile(
    rf"(?:(?P<before>.+?)[ _-])??(?:(?P<photo>images?|imgs?|photos?|jpegimages)|{_MASK_WORDS})"
    r"(?P<nnunet>(?<=s)t[rs])?|(?:annotation|mask)s?[ _-](?P<after>.+)",
    re.IGNORECASE,
)
# These say what kind of file a mask is, and not what it marks.
_GENERIC = re.compile(
    rf"{_MASK_WORDS}|seg|segmentation|semantic|binary|indexed|class|colou?r|png|\d.*", re.IGNORECASE
)


class Place(NamedTuple):
    """What the folders above a file say of it.

    Attributes:
        others: the folders that name neither a role nor a split, and classes of IDRiD's in those.
        qualifier: any other word beside a mask folder's role, which may be a class.
        scope: for e-ophtha's layout, the folder whose photos alone were searched for that class.
    """

    role: str | None
    split: str | None
    others: tuple[str, ...]
    qualifier: str = ""
    scope: PurePosixPath | None = None
    is_nnunet: bool = False


def is_generic(word: str) -> bool:
    return bool(_GENERIC.fullmatch(word))


def place_of(path: PurePosixPath) -> Place:
    return _place(path.parts[:-1])


@functools.lru_cache(4096)
def _place(folders: tuple[str, ...]) -> Place:
    place = Place(None, None, ())
    for depth, folder in enumerate(folders):
        place = _below(place, folder, folders[:depth])
    return place


def _below(place: Place, folder: str, above: tuple[str, ...]) -> Place:
    first, *rest = re.split(r"[ _-]", folder.lower())
    found = _ROLE.fullmatch(folder)
    if first in SPLIT_NAMES and (found or rest in ([], ["set"])):
        place = place._replace(split=SPLIT_NAMES[first])
    elif not found:
        return place._replace(others=(*place.others, folder))
    if not found:
        return place
    word = "" if first in SPLIT_NAMES else found["before"] or found["after"] or ""
    if word.lower() in SPLIT_NAMES:
        place, word = place._replace(split=SPLIT_NAMES[word.lower()]), ""
    if found["nnunet"]:
        split = "train" if found["nnunet"].lower() == "tr" else "test"
        place = place._replace(split=split, is_nnunet=True)
    if word and (place.role == MASK or kind(word) in CLASSES):
        place, word = place._replace(others=(*place.others, word)), ""
        if found["after"] and first == "annotation":
            place = place._replace(scope=PurePosixPath(*above))
    if found["photo"]:
        return place._replace(role=PHOTO, qualifier="")
    return place._replace(role=MASK, qualifier="" if is_generic(word) else word)
