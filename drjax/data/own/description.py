"""What a data set declares of itself in dataset.toml, and what is found of each photo."""

import dataclasses
import re
import tomllib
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
# As in 12_left, 12-OD_2, 12R and 12/right.
_BEFORE_THE_EYE = r"(?i)^(.+?)(?:[ _/-]|(?<=\d))(?:left|right|l|r|od|os|le|re)(?:[ _-]?\d+)?$"


@dataclass(config=CHECKED)
class Description:
    classes: tuple[str, ...] = ()
    ungraded: tuple[str, ...] = ()
    patient: re.Pattern[str] = re.compile(_BEFORE_THE_EYE)

    def patient_of(self, name: str) -> str:
        """Empty if the photo's name doesn't say."""
        found = self.patient.search(str(PurePosixPath(name).with_suffix("")))
        return (found[bool(self.patient.groups)] or "").casefold() if found else ""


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
