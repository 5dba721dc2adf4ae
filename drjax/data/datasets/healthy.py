"""A plain folder or zip of photos that a recipe declares free of lesions."""

import dataclasses
from collections import defaultdict
from collections.abc import Sequence
from importlib.resources.abc import Traversable
from pathlib import PurePosixPath

from drjax.classes import CLASSES, OPTIC_DISC
from drjax.data.dataset import Dataset
from drjax.data.datasets.custom.description import describe, is_description
from drjax.data.datasets.custom.leftovers import unread_annotations
from drjax.data.datasets.custom.places import place_of
from drjax.data.datasets.files import sample_of_files
from drjax.data.datasets.patients import guess_patients
from drjax.data.listing import files_below, may_be_photo
from drjax.errors import DrjaxError

NAME = "lesion_free"


def read(root: Traversable, names: Sequence[str]) -> Dataset:
    """Reads all photos below `root`, or those of these `names`. Their discs are not annotated."""
    declared, wanted = describe(root), set(names)
    files = {
        path: file
        for path, file in files_below(root).items()
        if not (declared.ignores(path) or is_description(path.name))
    }
    others = {path: file for path, file in files.items() if not may_be_photo(file)}
    photos = [path for path in files if path not in others and (path.stem in wanted or not wanted)]
    photos.sort(key=lambda path: path.stem)
    if missing := sorted(wanted - {path.stem for path in photos}):
        raise DrjaxError(
            f"{root} is no known data set, and lacks {len(missing)} of the recipe's "
            f"{len(names)} lesion-free photos, such as {missing[0]}. If all its photos are "
            "free of lesions, add --config.data.lesion_free.photos='()'."
        )
    if not photos:
        raise DrjaxError(f"{root} is no known data set, and holds no photos.")
    repeats = _names_repeat(root, photos, are_listed=bool(names))
    places = [(place_of(path).others, path.stem) for path in photos]
    if declared.patient is None:
        # A doubtful guess only keeps more photos together, and no test photo is drawn from these.
        patients = guess_patients(places).patients
    else:
        patients = [declared.patient_of(*place, declared.patient) for place in places]
    samples = [
        dataclasses.replace(
            sample_of_files(files[path], "train", {}, unannotated=[OPTIC_DISC]),
            name=str(path) if repeats else path.name,
            patient=patient,
            healthy=True,
        )
        for path, patient in zip(photos, patients, strict=True)
    ]
    unused = [] if names else list(map(str, others.values()))
    return Dataset(NAME, CLASSES, samples, unread_annotations(others, photos), unused)


def _names_repeat(root: Traversable, photos: Sequence[PurePosixPath], are_listed: bool) -> bool:
    """Allows `12/left.jpg` with `13/left.jpg`. A namesake in another format may be a mask."""
    by_stem = defaultdict(list)
    for path in photos:
        by_stem[path.stem].append(path)
    for first, *rest in by_stem.values():
        for other in rest:
            if are_listed or other.suffix.lower() != first.suffix.lower():
                raise DrjaxError(f"{first} and {other} in {root} have the same name. Remove one.")
    return len(by_stem) < len(photos)
