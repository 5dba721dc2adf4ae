"""Tells what drjax wrote from what a user did, so that neither is taken for the other."""

import fnmatch
from collections.abc import Iterable
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import NamedTuple

from drjax.errors import DrjaxError


class OutputFolder(NamedTuple):
    """What one command writes into its folder. `record` comes first, and holds `signature`."""

    command: str
    record: str
    contents: tuple[str, ...]
    signature: bytes = b'"drjax":'

    def is_at(self, folder: Traversable) -> bool:
        record = folder / self.record
        return record.is_file() and self.signature in record.read_bytes()

    def own(self, entries: Iterable[Traversable]) -> list[Traversable]:
        """Returns the entries with the names that this command writes."""
        patterns = self.record, *self.contents
        return [e for e in entries if any(fnmatch.fnmatchcase(e.name, p) for p in patterns)]

    def check(self, folder: Path) -> None:
        """Refuses a folder where results would replace anything but earlier results."""
        if folder.is_dir() and not self.is_at(folder):
            entry = min(self.own(folder.iterdir()), key=lambda e: e.name, default=None)
            if entry is not None:
                raise DrjaxError(
                    f"{entry} was not written by drjax {self.command}. Use another --out."
                )


PREDICT = OutputFolder(
    "predict",
    "predict.json",
    (
        *("masks", "overlays", "probabilities", "report_files"),
        *("lesions.csv", "summary.csv", "report.html"),
    ),
)
EVALUATE = OutputFolder(
    "evaluate",
    "metrics.json",
    ("per_image.csv", "example.png", "counts.npz", "report.html"),
    b'"lesion_mean":',
)
PREPARE = OutputFolder("prepare", "prepare.json", ("contact_sheet_*.jpg",))
TRAIN = OutputFolder("train", "run.json", ("validation.png", "checkpoints"))
STUDY = OutputFolder(
    "study", "study.json", ("runs", "scores", "figures", "study.html", "study.md", "study.tex")
)


def without_results(folder: Traversable, entries: list[Traversable]) -> list[Traversable]:
    """Returns a folder's entries without those that an earlier command wrote."""
    kinds = (each for each in (PREDICT, EVALUATE, PREPARE, TRAIN, STUDY) if each.is_at(folder))
    written = {entry.name for each in kinds for entry in each.own(entries)}
    return [entry for entry in entries if entry.name not in written]
