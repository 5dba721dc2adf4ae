"""Pairs photos and masks by the names of their files and folders."""

import dataclasses
import re
from collections import defaultdict
from collections.abc import Mapping
from importlib.resources.abc import Traversable
from pathlib import PurePosixPath
from typing import NamedTuple

from drjax.classes import CLASSES, kind
from drjax.data.listing import is_image
from drjax.errors import DrjaxError, noting

Files = Mapping[PurePosixPath, Traversable]

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
EYE = "(?i:left|right|l|r|od|os|le|re)"
_ROLES = {
    **dict.fromkeys(("image", "images", "img", "imgs", "photo", "photos"), "photo"),
    **dict.fromkeys(("mask", "masks", "label", "labels", "annotations"), "mask"),
}
# Passing over such a mask would make its photo healthy.
_OTHER_FORMATS = (
    *(".gif", ".webp", ".jp2", ".ppm", ".pgm", ".svg"),
    *(".npy", ".npz", ".mat", ".nii", ".gz", ".nrrd", ".mha"),
)


@dataclasses.dataclass
class PhotoFiles:
    """What the folders or a manifest say of one photo, with classes as they were spelt."""

    path: PurePosixPath
    photo: Traversable
    split: str | None = None
    masks: list[tuple[str, Traversable]] = dataclasses.field(default_factory=list)
    indexed: Traversable | None = None
    patient: str = ""
    unannotated: list[str] = dataclasses.field(default_factory=list)


class Place(NamedTuple):
    """What the folders above a file say of it."""

    role: str | None
    split: str | None
    others: tuple[str, ...]


def place_of(path: PurePosixPath) -> Place:
    role, split, others = None, None, []
    for folder in path.parts[:-1]:
        words = re.split(r"[ _-]", folder.lower())
        # As in `train`, `masks`, `train_masks` and DDR's `segmentation label`.
        names_role = words[-1] in _ROLES
        names_split = words[0] in SPLIT_NAMES and (names_role or words[1:] in ([], ["set"]))
        # As in `HE_masks`, and in `masks/drusen_masks`.
        before = folder[: -len(words[-1]) - 1]
        if (
            names_role
            and before
            and not names_split
            and (role == "mask" or kind(before) in CLASSES)
        ):
            others.append(before)
        role = _ROLES[words[-1]] if names_role else role
        split = SPLIT_NAMES[words[0]] if names_split else split
        others += [] if names_role or names_split else [folder]
    return Place(role, split, tuple(others))


def has_masks(files: Files) -> bool:
    return any(is_image(path.name) and place_of(path).role == "mask" for path in files)


def pair(files: Files, problems: list[str]) -> list[PhotoFiles]:
    """Pairs masks with the photos of the image folders, or else with all other images."""
    places = {path: place_of(path) for path in files if is_image(path.name)}
    role = "photo" if any(place.role == "photo" for place in places.values()) else None
    entries = [
        PhotoFiles(p, files[p], place.split) for p, place in places.items() if place.role == role
    ]
    by_stem = defaultdict(list)
    for entry in entries:
        by_stem[entry.path.stem.casefold()].append(entry)
    photo_folders = {folder for entry in entries for folder in places[entry.path].others}
    for path in (path for path, place in places.items() if place.role == "mask"):
        with noting(problems):
            entry, name = _owner(path, files[path], by_stem, photo_folders)
            if name is not None:
                entry.masks.append((name, files[path]))
            elif entry.indexed is None:
                entry.indexed = files[path]
            else:
                raise DrjaxError(f"{files[path]} and {entry.indexed} mark the same. Remove one.")
    unmasked = {e.path.stem.casefold() for e in entries if not (e.masks or e.indexed)}
    for path in (path for path in files if path not in places and place_of(path).role == "mask"):
        # Any other file too, if it may be all that marks a photo.
        if path.suffix.lower() in _OTHER_FORMATS or unmasked & {s.casefold() for s in _stems(path)}:
            problems.append(
                f"{files[path]} is in a format that drjax doesn't read. Save it as PNG."
            )
    return entries


def _owner(
    path: PurePosixPath,
    file: Traversable,
    by_stem: Mapping[str, list[PhotoFiles]],
    folders: set[str],
) -> tuple[PhotoFiles, str | None]:
    """Finds a mask's photo, and its class unless it is indexed."""
    place = place_of(path)
    # A folder that holds no photos names a class, perhaps after a number.
    named = [re.sub(r"^\d+\. ", "", each) for each in place.others if each not in folders]
    if len(named) > 1:
        raise DrjaxError(
            f"{file} could be of the class {named[0]} or {named[1]}. Use one folder a class."
        )
    shared = {folder for folder in place.others if folder in folders}
    for stem in _stems(path):
        rest = re.sub(r"(?i)_mask$", "", path.stem.removeprefix(stem))[1:]
        photos = [
            entry
            for entry in by_stem.get(stem.casefold(), ())
            if place.split in (None, entry.split) and shared <= set(place_of(entry.path).others)
        ]
        if len(photos) > 1:
            raise DrjaxError(
                f"{file} could be the mask of {photos[0].photo} or {photos[1].photo}. Rename one."
            )
        if photos and _is_class_suffix(rest, named):
            return photos[0], rest or (named[-1] if named else None)
    raise DrjaxError(f"{file} has no photo of its name. Add the photo or remove the mask.")


def _stems(mask: PurePosixPath) -> list[str]:
    """Returns the stems that a mask's photo may have, longest first."""
    ends = [found.start() for found in re.finditer("_|$", mask.stem)]
    return [mask.stem[:end] for end in reversed(ends)]


def _is_class_suffix(rest: str, class_folders: list[str]) -> bool:
    """Says if a name's rest is a class, so `MA/eye_2.png` is not taken for a mask of `eye.jpg`."""
    if not rest or not class_folders:
        return not re.match(rf"\d|{EYE}_", rest)
    return kind(rest) == kind(class_folders[-1])
