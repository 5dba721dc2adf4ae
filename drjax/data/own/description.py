"""What a data set declares of itself in dataset.toml, and what is found of each photo."""

import dataclasses
import re
import tomllib
from collections.abc import Sequence
from importlib.resources.abc import Traversable
from pathlib import PurePosixPath

from pydantic import TypeAdapter
from pydantic.dataclasses import dataclass

from drjax.config import CHECKED
from drjax.errors import DrjaxError
from drjax.recipes import explain

FILE = "dataset.toml"
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
EYE = "(?i:left|right|l|r|od|os|le|re)"
# As in 12_left, 12-OD_2, 12R and 12/right.
_BEFORE_THE_EYE = re.compile(rf"^(.+?)(?:[ _/-]|(?<=\d)){EYE}(?:[ _-]?\d+)?$")


@dataclass(config=CHECKED)
class Description:
    classes: tuple[str, ...] = ()
    ungraded: tuple[str, ...] = ()
    patient: re.Pattern[str] | None = None

    def patient_of(self, folders: Sequence[str], stem: str) -> str:
        """From the stem, or else from the path. Empty if neither says."""
        pattern = self.patient or _BEFORE_THE_EYE
        found = pattern.search(stem) or pattern.search("/".join((*folders, stem)))
        return (found[bool(pattern.groups)] or "").casefold() if found else ""


@dataclasses.dataclass
class Entry:
    """One photo, with class names still as they were spelt."""

    path: PurePosixPath
    photo: Traversable
    split: str | None = None
    masks: list[tuple[str, Traversable]] = dataclasses.field(default_factory=list)
    indexed: Traversable | None = None
    patient: str = ""
    ungraded: list[str] = dataclasses.field(default_factory=list)


def describe(root: Traversable) -> Description:
    file = root / FILE
    if not file.is_file():
        return Description()
    try:
        return TypeAdapter(Description).validate_python(tomllib.loads(file.read_text("utf-8-sig")))
    except ValueError as error:
        raise DrjaxError(f"{file}: {explain(error)}") from error
