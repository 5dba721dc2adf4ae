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
_MASK_WORDS = (
    "masks?|labels?|annotations?|gt|ground[ _-]?truths?|segmentations|segmentationclass(?:png)?"
)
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
        qualifier: any other word beside a folder's role. For masks it may be a class.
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
    # As in `train`, `test_data`, `train_EX_masks` and `images_train`.
    words = re.split(r"[ _-]", folder)
    if splits := [at for at in (0, len(words) - 1) if words[at].lower() in SPLIT_NAMES]:
        split = SPLIT_NAMES[words.pop(splits[0]).lower()]
        if (rest := "_".join(words)).lower() in ("", "set", "data"):
            return place._replace(split=split)
        if _ROLE.fullmatch(rest):
            place, folder = place._replace(split=split), rest
    if not (found := _ROLE.fullmatch(folder)):
        return place._replace(others=(*place.others, folder))
    word = found["before"] or found["after"] or ""
    if found["nnunet"]:
        split = "train" if found["nnunet"].lower() == "tr" else "test"
        place = place._replace(split=split, is_nnunet=True)
    if word and (place.role == MASK or kind(word) in CLASSES):
        place, word = place._replace(others=(*place.others, word)), ""
        if found["after"] and folder.lower().startswith("annotation"):
            place = place._replace(scope=PurePosixPath(*above))
    # `mask_images` holds masks.
    if found["photo"] and not re.fullmatch(_MASK_WORDS, word, re.IGNORECASE):
        return place._replace(role=PHOTO, qualifier=word)
    return place._replace(role=MASK, qualifier="" if is_generic(word) else word)
