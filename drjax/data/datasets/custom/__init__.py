"""A custom data set, as folders or a CSV manifest. docs/own_data.md has the layouts."""

import dataclasses
import logging
import re
import tomllib
from collections import Counter
from collections.abc import Iterable, Sequence
from importlib.resources.abc import Traversable

from pydantic import TypeAdapter
from pydantic.dataclasses import dataclass

from drjax.classes import BACKGROUND, CLASSES, NAME_PATTERN, is_disc, kind, merged
from drjax.config import CHECKED
from drjax.data.dataset import UNSPLIT, Dataset, Sample
from drjax.data.datasets.custom import folders, manifest
from drjax.data.datasets.custom.folders import EYE, PhotoFiles
from drjax.data.datasets.files import sample_of_files
from drjax.data.listing import files_below
from drjax.errors import DrjaxError, Problems, noting, unknown
from drjax.recipes import explain

_log = logging.getLogger(__name__)

NAME = "own"
_DESCRIPTION = "dataset.toml"
_MOST_OF_ONE_PATIENT = 8
# As in 12_left, 12-OD_2, 12R and 12/right.
_BEFORE_THE_EYE = re.compile(rf"^(.+?)(?:[ _/-]|(?<=\d)){EYE}(?:[ _-]?\d+)?$")


@dataclass(config=CHECKED)
class Description:
    """What a data set declares of itself in dataset.toml."""

    classes: tuple[str, ...] = ()
    ungraded: tuple[str, ...] = ()
    patient: re.Pattern[str] | None = None

    def patient_of(self, folders: Sequence[str], stem: str) -> str:
        """Finds the patient in the stem, or else in the path. It is empty if neither says."""
        pattern = self.patient or _BEFORE_THE_EYE
        found = pattern.search(stem) or pattern.search("/".join((*folders, stem)))
        return (found[1 if pattern.groups else 0] or "").casefold() if found else ""


def find(top: Traversable) -> Dataset | None:
    """Reads the set in `top`, or in the folder below it that has a manifest or a description."""
    files = files_below(top)
    marks = [path for path in files if path.name.lower() in (_DESCRIPTION, manifest.FILE)]
    roots = sorted({path.parent for path in marks})
    if len(roots) > 1:
        raise DrjaxError(f"Both {roots[0]} and {roots[1]} in {top} hold a data set. Give one.")
    root = top.joinpath(*roots[0].parts) if roots and roots[0].parts else top
    if manifests := [path for path in marks if path.name.lower() == manifest.FILE]:
        return read_manifest(root, files[manifests[0]])
    files = files if root is top else files_below(root)
    if not folders.has_masks(files):
        return None
    for path in (path for path in files if path.suffix.lower() == ".csv" and not path.parent.name):
        _log.warning("%s is not read. If it lists patients or splits, give it as --data.", path)
    problems: list[str] = []
    return _collect(root, _of_masked_splits(folders.pair(files, problems)), (), problems)


def read_manifest(root: Traversable, file: Traversable) -> Dataset:
    table = manifest.Manifest(root, file)
    problems: list[str] = []
    entries = table.entries(problems)
    entries = entries if table.lists_masks else _of_masked_splits(entries)
    return _collect(root, entries, table.classes, problems)


def _describe(root: Traversable) -> Description:
    file = root / _DESCRIPTION
    if not file.is_file():
        return Description()
    try:
        return TypeAdapter(Description).validate_python(tomllib.loads(file.read_text("utf-8-sig")))
    except ValueError as error:
        raise DrjaxError(f"{file}: {explain(error)}") from error


def _collect(
    root: Traversable, entries: list[PhotoFiles], columns: Iterable[str], problems: list[str]
) -> Dataset:
    declared = _describe(root)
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
            f'{root / _DESCRIPTION}, as in: classes = ["MA", "HE"]'
        )
    for name in (name for name in declared.ungraded if kind(name) not in (*spelt, *CLASSES)):
        problems.append(f"{root / _DESCRIPTION}: {unknown('ungraded class', name, every)}")
    if not (entries and classes):
        raise Problems(problems or [f"{root} has no photos with masks of a graded class."])

    if any(entry.split for entry in entries):
        for entry in (entry for entry in entries if not entry.split):
            problems.append(f"{entry.photo} is in no split, though other photos are. Give it one.")
    samples = []
    for entry, name in zip(entries, _names(entries), strict=True):
        with noting(problems):
            masks = _masks(entry, spelt, classes)
            samples.append(_sample(entry, name, masks, indices, classes, declared))
    patients = [sample.patient for sample in samples]
    if declared.patient and declared.patient.pattern and not any(patients):
        problems.append(f"{root / _DESCRIPTION}: `patient` matches the name of no photo.")
    if declared.patient is None and not any(entry.patient for entry in entries):
        problems += _doubtful_patients(patients, root)
    samples.sort(key=lambda sample: (sample.split, sample.name))
    return Dataset(NAME, classes, samples, problems)


def _doubtful_patients(guessed: Sequence[object], root: Traversable) -> list[str]:
    """Refuses names such as fundus_left_001, which would make one patient of all photos."""
    return [
        f"By their names, {count} of the {len(guessed)} photos are of one patient, {name!r}. Say "
        f"how to find patients in {root / _DESCRIPTION}, or add there: patient = ''"
        for name, count in Counter(filter(None, guessed)).items()
        if count > max(_MOST_OF_ONE_PATIENT, len(guessed) / 2)
    ]


def _masks(
    entry: PhotoFiles, spelt: dict[str, str], classes: Sequence[str]
) -> dict[str, Traversable]:
    masks: dict[str, Traversable] = {}
    for name, file in entry.masks:
        if kind(name) == BACKGROUND or not re.fullmatch(NAME_PATTERN, name):
            continue
        if kind(name) not in spelt:
            raise DrjaxError(f"{file} is of the class {name}, which {_DESCRIPTION} lacks.")
        if (name := spelt[kind(name)]) in masks:
            raise DrjaxError(f"{file} and {masks[name]} mark the same. Remove one.")
        masks[name] = file
    if lacking := [name for name in entry.unannotated if kind(name) not in spelt]:
        raise DrjaxError(
            f"{entry.path} has the ungraded class {lacking[0]!r}, which the data set lacks."
        )
    return {name: file for name, file in masks.items() if name in classes}


def _sample(
    entry: PhotoFiles,
    name: str,
    masks: dict[str, Traversable],
    indices: tuple[str, ...],
    classes: tuple[str, ...],
    declared: Description,
) -> Sample:
    left_out = {kind(each) for each in entry.unannotated}
    # An eye has a disc, so a photo without its mask was not annotated for it.
    has_disc = entry.indexed or any(is_disc(each) for each, _ in entry.masks)
    unannotated = [c for c in classes if kind(c) in left_out or (is_disc(c) and not has_disc)]
    above = folders.place_of(entry.path).others
    patient = entry.patient or declared.patient_of(above, entry.path.stem)
    facts = {"name": name, "patient": patient, "ungraded": unannotated}
    sample = sample_of_files(
        entry.photo,
        entry.split or UNSPLIT,
        masks,
        classes=classes,
        unannotated=unannotated,
        indexed=(entry.indexed, indices) if entry.indexed and indices else None,
        declared=f"{classes}:{facts}",
    )
    return dataclasses.replace(sample, name=name, patient=patient)


def _of_masked_splits(entries: list[PhotoFiles]) -> list[PhotoFiles]:
    """Leaves out a split without a single mask, which must not pass for healthy eyes."""
    masked = {entry.split for entry in entries if entry.masks or entry.indexed}
    for split in {entry.split for entry in entries} - masked - {None} if masked else ():
        _log.warning("The %s photos have no masks at all, so they are left out.", split)
    return [entry for entry in entries if entry.split in (*masked, None) or not masked]


def _names(entries: Sequence[PhotoFiles]) -> list[str]:
    """Names each photo by its path, without the folders that all share or that name a role.

    Its split is named only where names repeat from one to another.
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
