"""Reads a CSV file with a row for each photo."""

import csv
import functools
import logging
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from importlib.resources.abc import Traversable
from pathlib import PurePosixPath

from drjax._io.files import read_file
from drjax.classes import CLASSES, kind
from drjax.data.datasets.custom.folders import PhotoFiles, endings_of, plain
from drjax.data.datasets.custom.places import MASK, SPLIT_NAMES, place_of
from drjax.data.listing import Files, files_below, is_image
from drjax.errors import DrjaxError, noting

_log = logging.getLogger(__name__)

FILE = "manifest.csv"
# Titles, without case, spaces or signs. A later pattern counts only if no earlier one matches.
_COLUMNS = {
    "photo": (
        r"(photo|image|file)(path|name|file)?|path",
        r"(photo|image|img|picture|fundus)(id|file)?(path|name)?",
    ),
    "mask": (r"masks?(path)?", r"masks?(file)?(name|path)?"),
    "split": ("split",),
    "patient": (
        r"(patient|subject)(id)?",
        r"(patient|subject|participant|person|pat|pt)(id|no|nr|num|number|code|identifier)?",
        r"case(id|no|nr|num|number)?|pid|mrn|patientname",
    ),
    "ungraded": ("ungraded",),
}
_MASK_OF = r"(?i)mask[ _-](.+)|(.+)[ _-]mask"
_NO_PATIENT = r"#?n/?a|n\.a\.|nan|none|null|unknown|missing|[-–—?.]*"  # noqa: RUF001
_LINES_ABOVE_THE_HEADER = 30

Row = list[str]


def is_patient(cell: str) -> bool:
    return not re.fullmatch(_NO_PATIENT, cell, re.IGNORECASE)


def identity(file: Traversable) -> str:
    """Returns a key that is the same for a relative and an absolute path."""
    return os.path.abspath(str(file))  # noqa: PTH100


class Manifest:
    """A manifest whose paths start at `root`. If it names no mask, the folders' masks count."""

    def __init__(self, root: Traversable, file: Traversable) -> None:
        self._root, self.file = root, file
        header, self._rows = read_table(file)
        self._columns, self.classes = _meanings(header, [row for _, row in self._rows], file)
        # Checksums hold the patients of these titles alone, since stored runs knew no others.
        title = header[self._columns["patient"]] if "patient" in self._columns else ""
        self.checks_patients = bool(re.fullmatch(r"(?i)(patient|subject)([ _]?id)?", title))
        of_masks = [*self.classes.values(), *(i for m, i in self._columns.items() if m == "mask")]
        self.lists_masks = any(_is_path(row[i]) for _, row in self._rows for i in of_masks)

    def entries(self, in_folders: Sequence[PhotoFiles], problems: list[str]) -> list[PhotoFiles]:
        """Returns the listed photos, with the masks that they have `in_folders`."""
        paired = {identity(entry.photo): entry for entry in in_folders}
        entries: dict[PurePosixPath, PhotoFiles] = {}
        for line, row in self._rows:
            faults: list[str] = []
            with noting(faults):
                entry = self._entry(row, paired, faults)
                if entry.path in entries:
                    raise DrjaxError(f"{entry.path} is listed twice.")
                if not faults:
                    entries[entry.path] = entry
            problems += [f"{self.file}, line {line}: {fault}" for fault in faults]
        return list(entries.values())

    def _entry(self, row: Row, paired: dict[str, PhotoFiles], faults: list[str]) -> PhotoFiles:
        cells = defaultdict(str, {meaning: row[index] for meaning, index in self._columns.items()})
        path, photo = self._locate(cells["photo"], is_mask=False)
        entry = paired.get(identity(photo)) or PhotoFiles(path, photo, place_of(path).split)
        entry.patient = cells["patient"].casefold()
        entry.unannotated += [name.strip() for name in re.findall(r"[^,;|]+", cells["ungraded"])]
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
                    entry.indexed = self._locate(cell, is_mask=True)
        return entry

    def _locate(self, cell: str, *, is_mask: bool) -> tuple[PurePosixPath, Traversable]:
        """Finds a file by its path, or else in any letter case by its path's end or its stem."""
        path = PurePosixPath(cell.replace("\\", "/"))
        if cell and (self._root / str(path)).is_file():
            return path, self._root / str(path)
        found = self._by_ending.get((plain(str(path)), is_mask), [])
        if len(found) != 1:
            fault = f"could be {found[0]} or {found[1]}" if found else "doesn't exist"
            raise DrjaxError(f"the {'mask' if is_mask else 'photo'} {cell!r} {fault}.")
        return found[0], self._files[found[0]]

    @functools.cached_property
    def _files(self) -> Files:
        return files_below(self._root)

    @functools.cached_property
    def _by_ending(self) -> dict[tuple[str, bool], list[PurePosixPath]]:
        endings = defaultdict(list)
        for path in (path for path in self._files if is_image(path.name)):
            for ending in (*endings_of(path), plain(path.stem)):
                endings[ending, place_of(path).role == MASK].append(path)
        return endings


def _is_path(cell: str) -> bool:
    return cell.lower() not in ("", "ungraded")


def _are_all_blank(name: str, cells: list[str]) -> bool:
    """Says whether this is a class's column, though it names no mask."""
    return not any(map(_is_path, cells)) and (bool(cells) or kind(name) in CLASSES)


def titled(header: Row, meaning: str) -> list[int]:
    """Returns the positions of the columns whose titles best say this meaning."""
    titles = [re.sub(r"[\W_]", "", title.lower()) for title in header]
    by_pattern = (
        [index for index, title in enumerate(titles) if re.fullmatch(pattern, title)]
        for pattern in _COLUMNS[meaning]
    )
    return next(filter(None, by_pattern), [])


def read_table(file: Traversable) -> tuple[Row, list[tuple[int, Row]]]:
    """Returns the header, and the rows below it that are not empty, with their line numbers."""
    try:
        lines = read_file(file).decode("utf-8-sig").splitlines(keepends=True)
        start, delimiter = _header_line(lines, file)
        reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
        rows = [(start + reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except UnicodeDecodeError as error:
        raise DrjaxError(f"{file} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
    except csv.Error as error:
        raise DrjaxError(f"Can't read {file}: {error}. Save it as 'CSV UTF-8'.") from error
    (_, header), *rows = [(line, row) for line, row in rows if any(row)]
    if not rows:
        raise DrjaxError(f"{file} needs a header, and a row for each photo.")
    for line, row in rows:
        if any(row[len(header) :]):
            raise DrjaxError(f"{file}, line {line}: there are more cells than in the header.")
    return header, [(line, row + [""] * (len(header) - len(row))) for line, row in rows]


def _header_line(lines: Sequence[str], file: Traversable) -> tuple[int, str]:
    """Finds the first line that names a photo column, below any titles, and its delimiter."""
    for number, line in enumerate(lines[:_LINES_ABOVE_THE_HEADER]):
        delimiter = max(",;\t|", key=line.count)
        if titled(next(csv.reader([line], delimiter=delimiter), []), "photo"):
            return number, delimiter
    first = next((line.strip() for line in lines if line.strip()), "")
    raise DrjaxError(f"{file} has no column named photo. Its first line is: {first[:200]!r}.")


def _meanings(
    header: Row, rows: Sequence[Row], file: Traversable
) -> tuple[dict[str, int], dict[str, int]]:
    """Returns the positions of the known columns, and of each class's masks."""
    filled = [[row[index].lower() for row in rows if row[index]] for index in range(len(header))]
    found = {meaning: titled(header, meaning) for meaning in _COLUMNS}
    # Whatever its title is, such as `set` or `subset`.
    found["split"] = found["split"] or [
        index
        for index, cells in enumerate(filled)
        if 2 * sum(cell in SPLIT_NAMES for cell in cells) > len(cells)
    ]
    if doubled := [meaning for meaning, indices in found.items() if len(indices) > 1]:
        one, other = (header[index] for index in found[doubled[0]][:2])
        raise DrjaxError(
            f"{file} has two columns for {doubled[0]}, {one!r} and {other!r}. Remove one."
        )
    columns = {meaning: indices[0] for meaning, indices in found.items() if indices}
    classes: dict[str, int] = {}
    for index, (title, cells) in enumerate(zip(header, filled, strict=True)):
        of_mask = re.fullmatch(_MASK_OF, title)
        name = of_mask[1] or of_mask[2] if of_mask else title
        if index in columns.values() or not (title or cells):
            continue
        if not (of_mask or any(map(is_image, cells)) or _are_all_blank(name, cells)):
            _log.info("Passed over the column %r of %s.", title, file)
        elif name in classes:
            raise DrjaxError(f"{file} has two columns for {name}. Remove one.")
        else:
            classes[name] = index
    return columns, classes
