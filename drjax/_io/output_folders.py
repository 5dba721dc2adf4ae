"""The one guard of all output folders: a file that is not as drjax wrote it is never lost."""

import contextlib
import fnmatch
import hashlib
import os
import platform
import zlib
from collections.abc import Iterable, Iterator
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import NamedTuple

from drjax.errors import DrjaxError

_LEDGER = ".drjax_written"


class Ledger:
    """The digests of all that drjax has written into a folder, in hidden files there.

    A digest is added before its file appears, so a kill leaves no file of drjax's unknown.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        parts = folder.glob(f"{_LEDGER}*")
        self._digests = {word for part in parts for word in part.read_bytes().split()}

    @property
    def is_empty(self) -> bool:
        return not self._digests

    def is_foreign(self, path: Path) -> bool:
        """Says whether replacing or removing this file would lose anything of the user's."""
        if not os.path.isfile(path) or not path.stat().st_size:  # noqa: PTH113
            return False
        return self._digest(path, path) not in self._digests

    def protect(self, paths: Iterable[Path]) -> None:
        """Refuses to go on if any of these files is foreign."""
        if foreign := [path for path in paths if self.is_foreign(path)]:
            more = f" The same goes for {len(foreign) - 1} more." if foreign[1:] else ""
            raise DrjaxError(
                f"{foreign[0]} is not as drjax wrote it, and would be lost.{more} "
                "Move it away or delete it, or write into another folder."
            )

    def note(self, path: Path, content: Path) -> None:
        """Records that `content` is about to take the place of `path`."""
        self._add(self._digest(path, content))

    def remember(self, fact: str) -> None:
        """Records the digest of a text, for `knows`."""
        self._add(_digest_of_text(fact))

    def knows(self, fact: str) -> bool:
        return _digest_of_text(fact) in self._digests

    def _add(self, digest: bytes) -> None:
        if digest not in self._digests:
            # Appending is safe among the processes of one host, but not across a network.
            own = self.folder / f"{_LEDGER}_{zlib.crc32(platform.node().encode()):x}"
            with own.open("ab") as file:
                file.write(b"\n" + digest)
            self._digests.add(digest)

    def _digest(self, path: Path, content: Path) -> bytes:
        name = os.fsencode(path.relative_to(self.folder).as_posix())
        with content.open("rb") as file:
            return hashlib.file_digest(file, lambda: hashlib.sha256(name)).hexdigest()[:24].encode()


def _digest_of_text(text: str) -> bytes:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:24].encode()


# The ledgers of the folders that this process is writing into.
_OPEN_LEDGERS: list[Ledger] = []


def ledger_of(path: Path) -> Ledger | None:
    """Returns the ledger of the innermost guarded folder that holds this path."""
    above = [ledger for ledger in _OPEN_LEDGERS if path.is_relative_to(ledger.folder)]
    return max(reversed(above), key=lambda ledger: len(ledger.folder.parts), default=None)


class OutputFolder(NamedTuple):
    """What one command writes into its folder.

    Attributes:
        record: the file that marks the folder as this command's, by holding `signature`.
        files: patterns of the other files that every call replaces.
        folders: those whose files are protected one by one, as they are replaced.
    """

    command: str
    record: str
    files: tuple[str, ...]
    folders: tuple[str, ...] = ()
    signature: bytes = b'"drjax":'

    def is_at(self, folder: Traversable) -> bool:
        record = folder / self.record
        return record.is_file() and self.signature in record.read_bytes()

    def own(self, entries: Iterable[Traversable]) -> list[Traversable]:
        """Returns the entries with the names that this command writes."""
        patterns = self.record, *self.files, *self.folders
        return [e for e in entries if any(fnmatch.fnmatchcase(e.name, p) for p in patterns)]

    def check(self, folder: Path) -> None:
        """Refuses, before any work is done, a folder where a call would replace a foreign file."""
        if not folder.is_dir():
            return
        # With its record moved away, the ledger still tells this command's files from others.
        ledger = Ledger(folder)
        is_anothers = ledger.is_empty or any(kind.is_at(folder) for kind in _KINDS)
        if is_anothers and not self.is_at(folder):
            entry = min(self.own(folder.iterdir()), key=lambda e: e.name, default=None)
            if entry is not None:
                raise DrjaxError(
                    f"{entry} was not written by drjax {self.command}. Use another --out."
                )
        patterns = self.record, *self.files
        ledger.protect(sorted(path for p in patterns for path in folder.glob(p)))


@contextlib.contextmanager
def guarded(folder: Path) -> Iterator[Ledger]:
    """Within the block, `drjax._io.files` notes its writes here, and spares foreign files."""
    _OPEN_LEDGERS.append(ledger := Ledger(folder))
    try:
        yield ledger
    finally:
        _OPEN_LEDGERS.remove(ledger)


PREDICT = OutputFolder(
    "predict",
    "predict.json",
    (
        "summary.csv",
        "lesions.csv",
        "lesions.coco.json",
        "camera_marks.csv",
        "camera_marks.json",
        "report.html",
    ),
    ("masks", "overlays", "probabilities", "report_files"),
)
EVALUATE = OutputFolder(
    "evaluate",
    "metrics.json",
    ("per_image.csv", "example.png", "counts.npz", "report.html"),
    signature=b'"lesion_mean":',
)
COMPARE = OutputFolder(
    "compare",
    "comparison.csv",
    (
        "comparison.html",
        "comparison.md",
        "comparison.tex",
        "precision_recall.pdf",
        "precision_recall.svg",
        "froc.pdf",
        "froc.svg",
    ),
    signature=b"evaluation,class,score",
)
# Its data set is not listed, so that `--data` finds it there.
REVIEW = OutputFolder(
    "review", "reviewed.json", ("summary.csv", "lesions.csv", "lesions.coco.json")
)
PREPARE = OutputFolder("prepare", "prepare.json", ("contact_sheet_*.jpg",))
TRAIN = OutputFolder("train", "run.json", ("validation.png",), ("checkpoints",))
STUDY = OutputFolder(
    "study", "study.json", ("study.html", "study.md", "study.tex"), ("runs", "scores", "figures")
)
_KINDS = PREDICT, EVALUATE, COMPARE, REVIEW, PREPARE, TRAIN, STUDY


def without_results(folder: Traversable, entries: list[Traversable]) -> list[Traversable]:
    """Returns a folder's entries without those that an earlier command wrote."""
    names = {entry.name for entry in entries}
    here = [each for each in _KINDS if each.record in names and each.is_at(folder)]
    written = {entry.name for each in here for entry in each.own(entries)}
    return [entry for entry in entries if entry.name not in written]
