"""From the photos that were found, and what is declared of them, to a `Collection`."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from importlib.resources.abc import Traversable

from drjax.classes import BACKGROUND, CLASSES, NAME_PATTERN, is_disc, kind, merged
from drjax.data.collection import UNSPLIT, Collection, IndexedMask, LabelledPhoto, PhotoFiles
from drjax.data.listing import files_below
from drjax.data.own import description, folders, manifest
from drjax.data.own.description import Description, Entry, describe
from drjax.errors import DrjaxError, Problems, noting, unknown

_log = logging.getLogger(__name__)
_MOST_OF_ONE_PATIENT = 8

NAME = "own"


def find(top: Traversable) -> Collection | None:
    """The set in `top`, or in the folder below it that has a manifest or a description."""
    files = files_below(top)
    marks = [path for path in files if path.name.lower() in (description.FILE, manifest.FILE)]
    roots = sorted({path.parent for path in marks})
    if len(roots) > 1:
        raise DrjaxError(f"Both {roots[0]} and {roots[1]} in {top} hold a data set. Give one.")
    root = top.joinpath(*roots[0].parts) if roots and roots[0].parts else top
    for path in (path for path in marks if path.name.lower() == manifest.FILE):
        return read_manifest(root, files[path])
    files = files if root is top else files_below(root)
    if not folders.has_masks(files):
        return None
    for path in (path for path in files if path.suffix.lower() == ".csv" and not path.parent.name):
        _log.warning("%s is not read. If it lists patients or splits, give it as --data.", path)
    problems: list[str] = []
    return _collect(root, _of_masked_splits(folders.pair(files, problems)), (), problems)


def read_manifest(root: Traversable, file: Traversable) -> Collection:
    table = manifest.Manifest(root, file)
    problems: list[str] = []
    entries = table.entries(problems)
    entries = entries if table.lists_masks else _of_masked_splits(entries)
    return _collect(root, entries, table.classes, problems)


def _collect(
    root: Traversable, entries: list[Entry], columns: Iterable[str], problems: list[str]
) -> Collection:
    declared = describe(root)
    found = [*columns, *(name for entry in entries for name, _ in entry.masks)]
    names = [name for name in declared.classes or found if kind(name) != BACKGROUND]
    every = merged(name for name in names if re.fullmatch(NAME_PATTERN, name))
    for name in sorted({name for name in names if not re.fullmatch(NAME_PATTERN, name)}):
        problems.append(
            f"{name!r} in {root} can't name a class. Use up to 40 letters, digits, spaces, - "
            "and _, starting with a letter."
        )
    spelt = {kind(name): name for name in every}
    left_out = {kind(name) for name in declared.ungraded}
    classes = tuple(name for name in every if kind(name) not in left_out)
    indices = tuple(spelt.get(kind(name), name) for name in names) if declared.classes else ()
    if not indices and (example := next((e.indexed for e in entries if e.indexed), None)):
        problems.append(
            f"{example} names no class. For indexed masks, list the classes of 1, 2, ... in "
            f'{root / description.FILE}, as in: classes = ["MA", "HE"]'
        )
    for name in (name for name in declared.ungraded if kind(name) not in (*spelt, *CLASSES)):
        problems.append(f"{root / description.FILE}: {unknown('ungraded class', name, every)}")
    if not (entries and classes):
        raise Problems(problems or [f"{root} has no photos with masks of a graded class."])

    splits: dict[str, list[LabelledPhoto]] = defaultdict(list)
    if any(entry.split for entry in entries):
        for entry in (entry for entry in entries if not entry.split):
            problems.append(f"{entry.photo} is in no split, though other photos are. Give it one.")
    patients = []
    for entry, name in zip(entries, _names(entries), strict=True):
        with noting(problems):
            masks = _masks(entry, spelt, classes)
            indexed = IndexedMask(entry.indexed, indices) if entry.indexed and indices else None
            facts = _facts(entry, name, classes, declared)
            patients.append(facts["patient"])
            files = PhotoFiles(entry.photo, masks, classes=classes, indexed=indexed, declared=facts)
            splits[entry.split or UNSPLIT].append(files)
    if declared.patient and declared.patient.pattern and not any(patients):
        problems.append(f"{root / description.FILE}: `patient` matches the name of no photo.")
    if declared.patient is None and not any(entry.patient for entry in entries):
        problems += _doubtful_patients(patients, root)
    ordered = {split: sorted(splits[split], key=lambda p: p.name) for split in sorted(splits)}
    return Collection(NAME, ordered, classes, classes, problems)


def _doubtful_patients(guessed: Sequence[object], root: Traversable) -> list[str]:
    """Names such as fundus_left_001 would make one patient of all, and leave none to score."""
    return [
        f"By their names, {count} of the {len(guessed)} photos are of one patient, {name!r}. Say "
        f"how to find patients in {root / description.FILE}, or add there: patient = ''"
        for name, count in Counter(filter(None, guessed)).items()
        if count > max(_MOST_OF_ONE_PATIENT, len(guessed) / 2)
    ]


def _masks(entry: Entry, spelt: dict[str, str], classes: Sequence[str]) -> dict[str, Traversable]:
    masks: dict[str, Traversable] = {}
    for name, file in entry.masks:
        if kind(name) == BACKGROUND or not re.fullmatch(NAME_PATTERN, name):
            continue
        if kind(name) not in spelt:
            raise DrjaxError(f"{file} is of the class {name}, which {description.FILE} lacks.")
        if (name := spelt[kind(name)]) in masks:
            raise DrjaxError(f"{file} and {masks[name]} mark the same. Remove one.")
        masks[name] = file
    for name in (name for name in entry.ungraded if kind(name) not in spelt):
        raise DrjaxError(f"{entry.path} has the ungraded class {name!r}, which the data set lacks.")
    return {name: file for name, file in masks.items() if name in classes}


def _facts(
    entry: Entry, name: str, classes: Sequence[str], declared: Description
) -> dict[str, object]:
    ungraded = {kind(each) for each in entry.ungraded}
    # An eye has a disc, so a photo without its mask was not graded for it.
    has_disc = entry.indexed or any(is_disc(each) for each, _ in entry.masks)
    return {
        "name": name,
        "patient": entry.patient
        or declared.patient_of(folders.place_of(entry.path).others, entry.path.stem),
        "ungraded": [c for c in classes if kind(c) in ungraded or (is_disc(c) and not has_disc)],
    }


def _of_masked_splits(entries: list[Entry]) -> list[Entry]:
    """A split without a single mask was never graded, and must not pass for healthy eyes."""
    masked = {entry.split for entry in entries if entry.masks or entry.indexed}
    for split in {entry.split for entry in entries} - masked - {None} if masked else ():
        _log.warning("The %s photos have no masks at all, so they are left out.", split)
    return [entry for entry in entries if entry.split in (*masked, None) or not masked]


def _names(entries: Sequence[Entry]) -> list[str]:
    """A photo's path without the folders that all share, or that name its role or its split.

    The split stays where names repeat from one to another.
    """
    paths = [(*folders.place_of(entry.path).others, entry.path.name) for entry in entries]
    while all(len(path) > 1 and path[0] == paths[0][0] for path in paths):
        paths = [path[1:] for path in paths]
    short = ["/".join(path) for path in paths]
    with_split = [f"{entry.split}/{name}" for entry, name in zip(entries, short, strict=True)]
    for names in (short, with_split):
        if max(Counter(names).values()) == 1:
            return names
    return [str(entry.path) for entry in entries]
