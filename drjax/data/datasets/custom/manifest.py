"""Reads a CSV file with a row for each photo."""

import csv
import functools
import logging
import os
import re
from collections import defaultdict
from collections.abc import Iterable
from importlib.resources.abc import Traversable
from pathlib import PurePosixPath

from drjax.classes import CLASSES, kind
from drjax.data.datasets.custom import folders
from drjax.data.datasets.custom.folders import SPLIT_NAMES, PhotoFiles
from drjax.data.listing import children, files_below, is_image
from drjax.errors import DrjaxError, noting

_log = logging.getLogger(__name__)

FILE = "manifest.csv"
_COLUMNS = {
    "photo": r"(photo|image|file)([ _]?(path|name|file))?|path",
    "mask": r"masks?([ _]?path)?",
    "split": "split",
    "patient": r"(patient|subject)([ _]?id)?",
    "ungraded": "ungraded",
}
_MASK_OF = r"(?i)mask[ _](.+)|(.+)[ _]mask"


class Manifest:
    """A manifest whose paths start at `root`. If it names no mask, the folders' masks count."""

    def __init__(self, root: Traversable, file: Traversable) -> None:
        self._root, self._file = root, file
        header, self._rows = _table(file)
        self._columns, self.classes = _meanings(header, [row for _, row in self._rows], file)
        of_masks = [*self.classes.values(), *(i for m, i in self._columns.items() if m == "mask")]
        self.lists_masks = any(_is_path(row[i]) for _, row in self._rows for i in of_masks)

    def entries(self, problems: list[str]) -> list[PhotoFiles]:
        in_folders = [] if self.lists_masks else folders.pair(self._files, problems)
        paired = {_identity(entry.photo): entry for entry in in_folders}
        entries: dict[PurePosixPath, PhotoFiles] = {}
        for line, row in self._rows:
            faults: list[str] = []
            with noting(faults):
                entry = self._entry(row, paired, faults)
                if entry.path in entries:
                    raise DrjaxError(f"{entry.path} is listed twice.")
                if not faults:
                    entries[entry.path] = entry
            problems += [f"{self._file}, line {line}: {fault}" for fault in faults]
        if self.lists_masks:
            self._warn_of_unlisted_masks(entries.values())
        return list(entries.values())

    def _warn_of_unlisted_masks(self, entries: Iterable[PhotoFiles]) -> None:
        listed = {_identity(f) for e in entries for f in (e.indexed, *dict(e.masks).values()) if f}
        tops = [
            f
            for f in children(self._root)
            if folders.place_of(PurePosixPath(f.name, "x")).role == "mask"
        ]
        masks = (file for top in tops for file in files_below(top).values() if is_image(file.name))
        if unlisted := [file for file in masks if _identity(file) not in listed]:
            _log.warning(
                "%s lists no row with %d of the masks beside it, such as %s. They are not used.",
                *(self._file, len(unlisted), unlisted[0]),
            )

    def _entry(
        self, row: list[str], paired: dict[str, PhotoFiles], faults: list[str]
    ) -> PhotoFiles:
        cells = defaultdict(str, {meaning: row[index] for meaning, index in self._columns.items()})
        path, photo = self._locate(cells["photo"], is_mask=False)
        entry = paired.get(_identity(photo)) or PhotoFiles(
            path, photo, folders.place_of(path).split
        )
        entry.patient = cells["patient"].casefold()
        entry.unannotated = [name.strip() for name in re.findall(r"[^,;|]+", cells["ungraded"])]
        if "split" in self._columns:
            entry.split = SPLIT_NAMES.get(cells["split"].lower())
            if cells["split"] and not entry.split:
                faults.append(f"the split {cells['split']!r} is not train, validation or test.")
        for name, index in [(None, self._columns.get("mask")), *self.classes.items()]:
            cell = "" if index is None else row[index]
            with noting(faults):
                if name and cell.lower() == "ungraded":
                    entry.unannotated.append(name)
                elif name and cell:
                    entry.masks.append((name, self._locate(cell, is_mask=True)[1]))
                elif cell:
                    entry.indexed = self._locate(cell, is_mask=True)[1]
        return entry

    def _locate(self, cell: str, *, is_mask: bool) -> tuple[PurePosixPath, Traversable]:
        """Finds a file by its path, or else in any letter case by its path's end or its stem."""
        path = PurePosixPath(cell.replace("\\", "/"))
        if (self._root / str(path)).is_file():
            return path, self._root / str(path)
        found = self._by_ending.get((str(path).casefold(), is_mask), [])
        if len(found) != 1:
            fault = f"could be {found[0]} or {found[1]}" if found else "doesn't exist"
            raise DrjaxError(f"the {'mask' if is_mask else 'photo'} {cell!r} {fault}.")
        return found[0], self._files[found[0]]

    @functools.cached_property
    def _files(self) -> folders.Files:
        return files_below(self._root)

    @functools.cached_property
    def _by_ending(self) -> dict[tuple[str, bool], list[PurePosixPath]]:
        endings = defaultdict(list)
        for path in (path for path in self._files if is_image(path.name)):
            tails = ["/".join(path.parts[start:]) for start in range(len(path.parts))]
            for tail in (*tails, path.stem):
                endings[tail.casefold(), folders.place_of(path).role == "mask"].append(path)
        return endings


def _identity(file: Traversable) -> str:
    """Returns a key that is the same for a relative and an absolute path."""
    return os.path.abspath(str(file))  # noqa: PTH100


def _is_path(cell: str) -> bool:
    return cell.lower() not in ("", "ungraded")


def _are_all_blank(name: str, cells: list[str]) -> bool:
    """Says whether this is a class's column, though it names no mask."""
    return not any(map(_is_path, cells)) and (bool(cells) or kind(name) in CLASSES)


def _table(file: Traversable) -> tuple[list[str], list[tuple[int, list[str]]]]:
    """Returns the header, and the rows that are not empty, with their line numbers."""
    try:
        lines = file.read_text("utf-8-sig").splitlines(keepends=True)
        first = next((line for line in lines if line.strip()), "")
        reader = csv.reader(lines, delimiter=max(",;\t", key=first.count))
        rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except (UnicodeDecodeError, csv.Error) as error:
        raise DrjaxError(f"{file} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
    rows = [(line, row) for line, row in rows if any(row)]
    if len(rows) < 2:
        raise DrjaxError(f"{file} needs a header, and a row for each photo.")
    header = rows[0][1]
    for line, row in rows:
        if any(row[len(header) :]):
            raise DrjaxError(f"{file}, line {line}: there are more cells than in the header.")
    return header, [(line, row + [""] * (len(header) - len(row))) for line, row in rows[1:]]


def _meanings(
    header: list[str], rows: list[list[str]], file: Traversable
) -> tuple[dict[str, int], dict[str, int]]:
    """Returns the positions of the known columns, and of each class's masks."""
    columns: dict[str, int] = {}
    classes: dict[str, int] = {}
    for index, title in enumerate(header):
        meaning = next((m for m, spelt in _COLUMNS.items() if re.fullmatch(spelt, title, re.I)), "")
        of_mask = re.fullmatch(_MASK_OF, title)
        name = meaning or (of_mask[1] or of_mask[2] if of_mask else title)
        cells = [row[index].lower() for row in rows if row[index]]
        if name in columns | classes:
            raise DrjaxError(f"{file} has two columns for {name}. Remove one.")
        if meaning:
            columns[meaning] = index
        elif of_mask or any(map(is_image, cells)) or _are_all_blank(name, cells):
            classes[name] = index
        elif title:
            _log.info("Passed over the column %r of %s.", title, file)
    if "photo" not in columns:
        raise DrjaxError(f"{file} has no column named photo. Its header is: {', '.join(header)}.")
    return columns, classes
