"""A plain folder or zip of photos without masks: unlabelled, or declared free of lesions."""

import dataclasses
from collections import defaultdict
from collections.abc import Sequence
from importlib.resources.abc import Traversable
from pathlib import PurePosixPath

from drjax.classes import CLASSES, is_disc
from drjax.data.dataset import Dataset, Sample
from drjax.data.datasets.custom.description import describe, is_description
from drjax.data.datasets.custom.leftovers import unread_annotations
from drjax.data.datasets.custom.places import place_of
from drjax.data.datasets.files import sample_of_files
from drjax.data.datasets.patients import guess_patients
from drjax.data.listing import Files, may_be_photo
from drjax.errors import DrjaxError

HEALTHY, UNLABELLED = "lesion_free", "unlabelled"


def read(root: Traversable, files: Files, *, healthy: bool, names: Sequence[str] = ()) -> Dataset:
    """Reads all photos among `files`, or those of these `names`."""
    photos, others = photos_and_others(root, files)
    wanted = set(names)
    photos = sorted((p for p in photos if p.stem in wanted or not wanted), key=lambda p: p.stem)
    if missing := sorted(wanted - {path.stem for path in photos}):
        raise DrjaxError(
            f"{root} is no known data set, and lacks {len(missing)} of the recipe's "
            f"{len(names)} lesion-free photos, such as {missing[0]}. If all its photos are "
            "free of lesions, add --config.data.lesion_free.photos='()'."
        )
    if not photos:
        raise DrjaxError(f"{root} is no known data set, and holds no photos.")
    samples = samples_of(root, files, photos, are_listed=bool(names))
    return Dataset(
        HEALTHY if healthy else UNLABELLED,
        CLASSES,
        list(map(as_healthy, samples)) if healthy else samples,
        unread_annotations(others, photos),
        [] if names else list(map(str, others.values())),
    )


def photos_and_others(root: Traversable, files: Files) -> tuple[list[PurePosixPath], Files]:
    """Sorts the files that dataset.toml does not ignore."""
    declared = describe(root)
    kept = [path for path in files if not (declared.ignores(path) or is_description(path.name))]
    others = {path: files[path] for path in kept if not may_be_photo(files[path])}
    return [path for path in kept if path not in others], others


def samples_of(
    root: Traversable, files: Files, photos: Sequence[PurePosixPath], are_listed: bool = False
) -> list[Sample]:
    """Returns an unlabelled training sample for each photo."""
    declared, repeats = describe(root), _names_repeat(root, photos, are_listed)
    places = [(place_of(path).others, path.stem) for path in photos]
    if declared.patient is None:
        # A doubtful guess only keeps more photos together, and no test photo is drawn from these.
        patients = guess_patients(places).patients
    else:
        patients = [declared.patient_of(*place, declared.patient) for place in places]
    return [
        dataclasses.replace(
            sample_of_files(files[path], "train", {}, unannotated=CLASSES),
            name=str(path) if repeats else path.name,
            patient=patient,
            unlabelled=True,
        )
        for path, patient in zip(photos, patients, strict=True)
    ]


def as_healthy(sample: Sample) -> Sample:
    """Declares that a photo has no lesion. Its disc stays unannotated."""
    annotated = tuple(not is_disc(name) for name in CLASSES)
    return dataclasses.replace(sample, annotated=annotated, healthy=True, unlabelled=False)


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
