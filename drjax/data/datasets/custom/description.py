"""What a data set declares of itself: dataset.toml, and the legends that annotation tools write."""

import contextlib
import csv
import dataclasses
import fnmatch
import json
import re
import tomllib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from importlib.resources.abc import Traversable
from pathlib import PurePosixPath
from typing import Annotated, Any

from pydantic import Field, TypeAdapter
from pydantic.dataclasses import dataclass

from drjax._io.files import read_file
from drjax.classes import BACKGROUND, kind
from drjax.config import CHECKED
from drjax.data.listing import Files, children
from drjax.data.masks import Legend
from drjax.errors import DrjaxError
from drjax.recipes import explain

FILE = "dataset.toml"

# A level or a colour, and a class that it marks.
_Meanings = Iterable[tuple[int | str, str]]


@dataclass(config=CHECKED)
class Description:
    """The contents of dataset.toml. docs/own_data.md describes each field."""

    classes: tuple[str, ...] = ()
    legend: dict[Annotated[str, Field(pattern=r"^(\d+|#[0-9a-fA-F]{6})$")], str] = (
        dataclasses.field(default_factory=dict)
    )
    ungraded: tuple[str, ...] = ()
    patient: re.Pattern[str] | None = None
    ignore: tuple[str, ...] = ()

    @property
    def named_levels(self) -> Legend:
        return _legend((int(k) if k.isdigit() else k.lower(), v) for k, v in self.legend.items())

    @property
    def indices(self) -> Legend:
        """The legend that `classes` implies: 1 for the first, and so on."""
        return _legend(enumerate((c for c in self.classes if kind(c) != BACKGROUND), 1))

    def ignores(self, path: PurePosixPath) -> bool:
        patterns = [each.replace("\\", "/").rstrip("/").casefold() for each in self.ignore]
        places = (path, *path.parents) if patterns else ()
        return any(fnmatch.fnmatchcase(str(at).casefold(), p) for at in places for p in patterns)

    def patient_of(self, folders: Sequence[str], stem: str, pattern: re.Pattern[str]) -> str:
        """Finds the patient in the stem, or else in the path. It is empty if neither says."""
        pattern = self.patient or pattern
        found = pattern.search(stem) or pattern.search("/".join((*folders, stem)))
        return (found[1 if pattern.groups else 0] or "").casefold() if found else ""


def is_description(name: str) -> bool:
    # Notepad adds the last suffix, and Windows hides it.
    return name.lower().removesuffix(".txt") == FILE


def describe(root: Traversable) -> Description:
    files = [file for file in children(root) if is_description(file.name)]
    if len(files) > 1:
        raise DrjaxError(f"Both {files[0]} and {files[1]} describe the data set. Remove one.")
    content = _read_toml(files[0]) if files else {}
    try:
        return TypeAdapter(Description).validate_python(content)
    except ValueError as error:
        fields = ", ".join(field.name for field in dataclasses.fields(Description))
        fault = explain(error).removeprefix("Description.")
        raise DrjaxError(f"{files[0]}: {fault} Its fields are {fields}.") from error


def _read_toml(file: Traversable) -> dict[str, Any]:
    try:
        lines = read_file(file).decode("utf-8-sig").splitlines()
        return tomllib.loads("\n".join(lines))
    except UnicodeDecodeError as error:
        raise DrjaxError(f"{file} is not UTF-8 text. Save it as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        place = re.search(r"at line (\d+)", str(error))
        # In ASCII, so that a curly quote or a no-break space shows.
        line = ascii(lines[int(place[1]) - 1 if place else -1][:200])
        raise DrjaxError(
            f"{file} is not valid TOML: {error}. That line is {line}. Each line needs the form "
            "key = value, with plain spaces, text in straight quotes and a pattern in single ones."
        ) from error


def tool_legends(files: Files) -> dict[PurePosixPath, Legend]:
    """Reads the legends that annotation tools left, each for the masks below its folder."""
    legends = {}
    for path in (path for path in files if path.name.lower() in _TOOL_LEGENDS):
        # Other tools use these names too, and such a file is then reported as unused.
        with contextlib.suppress(ValueError, TypeError, AttributeError):
            text = read_file(files[path]).decode("utf-8-sig")
            if legend := _legend(_TOOL_LEGENDS[path.name.lower()](text)):
                legends[path] = legend
    return legends


def _legend(meanings: _Meanings) -> Legend:
    marks: dict[int | str, tuple[str, ...]] = defaultdict(tuple)
    for key, name in meanings:
        marks[key] += () if kind(name) == BACKGROUND else (name.strip(),)
    return dict(marks)


def _cvat(text: str) -> Iterator[tuple[str, str]]:
    for line in (line for line in text.splitlines() if ":" in line and not line.startswith("#")):
        name, colour, *_ = line.split(":")
        red, green, blue = map(int, colour.split(","))
        yield f"#{red:02x}{green:02x}{blue:02x}", name


def _roboflow(text: str) -> Iterator[tuple[int, str]]:
    header, *rows = filter(None, csv.reader(text.splitlines(), skipinitialspace=True))
    # Its exports for classification have a file of the same name.
    for level, name in rows if header[0].lower() == "pixel value" else ():
        yield int(level), name


def _labelme(text: str) -> Iterator[tuple[int, str]]:
    return enumerate(name for name in text.splitlines() if name.strip() not in ("", "__ignore__"))


def _nnunet(text: str) -> Iterator[tuple[int, str]]:
    content = json.loads(text)
    labels = content.get("labels") if isinstance(content, dict) else None
    for key, value in labels.items() if isinstance(labels, dict) else ():
        # Its first version maps indices to names, and a region has several indices.
        name, levels = (value, key) if key.isdigit() else (key, value)
        for level in levels if isinstance(levels, list) else [levels]:
            if name != "ignore":
                yield int(level), name


_TOOL_LEGENDS: dict[str, Callable[[str], _Meanings]] = {
    "labelmap.txt": _cvat,
    "_classes.csv": _roboflow,
    "class_names.txt": _labelme,
    "dataset.json": _nnunet,
}
