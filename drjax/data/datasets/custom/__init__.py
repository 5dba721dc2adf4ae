"""A custom data set, as folders or a CSV manifest. docs/own_data.md has the layouts."""

import logging
from collections.abc import Collection, Sequence
from importlib.resources.abc import Traversable
from pathlib import PurePosixPath

from drjax.data.dataset import Dataset
from drjax.data.datasets.custom import manifest
from drjax.data.datasets.custom.description import describe, is_description, tool_legends
from drjax.data.datasets.custom.folders import Folders, PhotoFiles
from drjax.data.datasets.custom.leftovers import unread_annotations
from drjax.data.datasets.custom.manifest import Manifest, identity
from drjax.data.datasets.custom.places import MASK, place_of
from drjax.data.datasets.custom.samples import SampleMaker, classes_in
from drjax.data.listing import Files, children, files_below, is_folder
from drjax.errors import DrjaxError, Problems

_log = logging.getLogger(__name__)

NAME = "own"


def find(top: Traversable, files: Files) -> Dataset | None:
    """Reads the set in `top`, or in the folder below it that has a manifest or a description."""
    manifests = [path for path in files if path.name.lower() == manifest.FILE]
    marks = [*manifests, *(path for path in files if is_description(path.name))]
    roots = sorted({path.parent for path in marks})
    if len(roots) > 1:
        raise DrjaxError(f"Both {roots[0]} and {roots[1]} in {top} hold a data set. Give one.")
    inside = roots[0] if roots else _wrapper(files)
    root = top.joinpath(*inside.parts) if inside.parts else top
    outside = [str(file) for path, file in files.items() if not path.is_relative_to(inside)]
    own = files_below(root) if inside.parts else files
    if manifests:
        return _read(root, own, Manifest(root, files[manifests[0]]), outside)
    return _read(root, own, None, outside)


def _wrapper(files: Files) -> PurePosixPath:
    """Finds a folder such as a zip's `DR_annotations`, which holds all files and so is no role."""
    tops = {path.parts[0] if path.parent.name else "" for path in files}
    place = place_of(PurePosixPath(*tops, "file")) if len(tops) == 1 else None
    return PurePosixPath(*tops) if place and place.role and not place.split else PurePosixPath()


def read_manifest(root: Traversable, file: Traversable) -> Dataset | None:
    return _read(root, None, Manifest(root, file))


def _read(
    root: Traversable, files: Files | None, table: Manifest | None, outside: Sequence[str] = ()
) -> Dataset | None:
    """Reads the files in `root`, which are listed here unless they are given."""
    declared, entries = describe(root), []
    problems: list[str] = []
    if table and table.lists_masks:
        entries = table.entries((), problems)
        files = _files_near(root, entries) if files is None else files
    files = files_below(root) if files is None else files
    files = {path: file for path, file in files.items() if not declared.ignores(path)}
    legends, accounted = tool_legends(files), set()
    if not (table and table.lists_masks):
        named = [*declared.classes, *classes_in([declared.named_levels, *legends.values()])]
        folders = Folders(files, named, problems)
        if not (table or folders.has_annotations or folders.accounted & _json_files(files)):
            return None
        entries = table.entries(folders.entries, problems) if table else folders.entries
        accounted = folders.accounted
    folders_of_indexed = {at for e in entries if e.indexed for at in e.indexed[0].parents}
    legends = {path: each for path, each in legends.items() if path.parent in folders_of_indexed}
    # A row with a fault uses none of its files, which says nothing about them.
    if not (table and problems):
        unused = _unused(files, entries, {*accounted, *legends}, table)
        problems += unread_annotations(unused, [e.path for e in entries if e.passes_for_healthy])
    if not (table and table.lists_masks):
        entries = _of_masked_splits([entry for entry in entries if table or not entry.is_unlisted])
    unused = _unused(files, entries, {*accounted, *legends}, table)
    for path in () if table else unused:
        if path.suffix.lower() == ".csv" and not path.parent.name:
            _log.warning("%s is not read. If it lists patients or splits, give it as --data.", path)
    found = [*(table.classes if table else ()), *(c for entry in entries for c in entry.classes)]
    maker = SampleMaker(root, declared, legends, found, problems)
    checks_patients = bool(table and table.checks_patients)
    samples = maker.samples(entries, checks_patients=checks_patients) if entries else []
    if not (entries and maker.classes):
        raise Problems(
            problems or [f"{root} has no photos with masks of a class that is not ungraded."]
        )
    return Dataset(NAME, maker.classes, samples, problems, [*map(str, unused.values()), *outside])


def _json_files(files: Files) -> set[PurePosixPath]:
    return {path for path in files if path.suffix.lower() == ".json"}


def _files_near(root: Traversable, entries: Sequence[PhotoFiles]) -> Files:
    """Lists a manifest's own folders, and not all else that may lie beside it."""
    prefix = identity(root)
    used = [identity(file) for entry in entries for file in (entry.photo, *entry.annotations)]
    tops = {file[len(prefix) + 1 :].replace("\\", "/").partition("/")[0] for file in used}
    files: dict[PurePosixPath, Traversable] = {}
    for child in children(root):
        path = PurePosixPath(child.name)
        if not is_folder(child):
            files[path] = child
        elif child.name in tops or place_of(path / "file").role == MASK:
            files |= {path / below: file for below, file in files_below(child).items()}
    return files


def _unused(
    files: Files,
    entries: Sequence[PhotoFiles],
    accounted: Collection[PurePosixPath],
    table: Manifest | None,
) -> Files:
    used = {identity(file) for entry in entries for file in (entry.photo, *entry.annotations)}
    used.update([identity(table.file)] if table else [])
    return {
        path: file
        for path, file in files.items()
        if not (path in accounted or identity(file) in used or is_description(path.name))
    }


def _of_masked_splits(entries: list[PhotoFiles]) -> list[PhotoFiles]:
    """Leaves out a split without a single mask, which must not pass for healthy eyes."""
    masked = {entry.split for entry in entries if entry.annotations}
    for split in {entry.split for entry in entries} - masked - {None} if masked else ():
        _log.warning("The %s photos have no masks at all, so they are left out.", split)
    kept = [entry for entry in entries if entry.split in (*masked, None) or not masked]
    # nnU-Net's `imagesTr` holds all that has labels, to be split as its user likes.
    if masked == {"train"} and all(place_of(entry.path).is_nnunet for entry in kept):
        for entry in kept:
            entry.split = None
    return kept
