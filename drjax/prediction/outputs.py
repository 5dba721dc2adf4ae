"""The layout of `predict`'s folder, and the files of each photo in it."""

import contextlib
import dataclasses
import functools
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from jaxtyping import Bool

from drjax._io.files import fingerprint, lock_or_refuse, read_file, remove, write_bytes
from drjax._io.output_folders import PREDICT, ledger_of
from drjax.classes import CLASSES
from drjax.data.images import Rgb
from drjax.errors import DrjaxError
from drjax.inference.findings import lesions_in
from drjax.inference.model import Result
from drjax.prediction.rows import Row
from drjax.reports import browser
from drjax.reports.overlays import Bgr, find_outlines, overlay

LESIONS, SUMMARY, REPORT = "lesions.csv", "summary.csv", "report.html"
CAMERA_MARKS, COCO = "camera_marks.csv", "lesions.coco.json"
# The stem and the row of each of the last call's photos, for `review`.
LISTING = ".photos.json"
MASKS, _OVERLAYS, PROBABILITIES = "masks", "overlays", "probabilities"
# The digests of the photos that the models were trained on, for `evaluate`.
TRAININGS = ".trainings.json"


@contextlib.contextmanager
def claim(out: Path, photos: Iterable[Path]) -> Iterator[None]:
    """Holds the folder, unless it is another call's or holds the photos among its results."""
    PREDICT.check(out)
    folders = {Path(os.path.realpath(out / name)) for name in PREDICT.folders}
    for photo in photos:
        if not folders.isdisjoint(Path(os.path.realpath(photo)).parents):
            raise DrjaxError(f"{photo} lies among the results in {out}. Use another --out.")
    out.mkdir(parents=True, exist_ok=True)
    refusal = f"Another process is predicting into {out}. Use another --out."
    with lock_or_refuse(out / ".predict.lock", refusal):
        yield


def current_outputs(out: Path) -> dict[str, "PhotoOutputs"]:
    """Returns the outputs of the model and settings that predicted last, by photo digest."""
    record, found = json.loads(read_file(out / PREDICT.record)), {}
    for file in sorted((out / browser.FOLDER).rglob("[!.]*.json")):
        stem = file.relative_to(out / browser.FOLDER).as_posix().removesuffix(".json")
        photo = PhotoOutputs(out, stem, record["classes"])
        if (receipt := photo.receipt()).get("settings") == record["key"]:
            found[receipt["digest"]] = photo
    return found


@dataclasses.dataclass(frozen=True)
class PhotoOutputs:
    """One photo's files. Their receipt is written last, and says what they were made from."""

    out: Path
    stem: str
    classes: Sequence[str]

    def receipt(self) -> dict[str, Any]:
        try:
            return json.loads(self.receipt_file.read_bytes())
        except OSError, ValueError:
            return {}

    def identity(self) -> str:
        """Returns a key that changes with the photo, its name and what the model found in it."""
        receipt = self.receipt()
        marks = (lesion.id for lesion in lesions_in(receipt["result"]))
        return fingerprint([receipt["row"]["file"], receipt["digest"], *marks])

    def reusable(self, settings: str, name: str, digest: str) -> Row | None:
        """Returns the row of summary.csv, if all files are there and were made from these."""
        receipt = self.receipt()
        if (receipt.get("settings"), receipt.get("digest")) != (settings, digest):
            return None
        is_whole = receipt["row"]["file"] == name and receipt["present"] == self._present()
        return receipt["row"] if is_whole else None

    def existing(self) -> list[Path]:
        """Returns the files that new results would replace or remove."""
        return [file for file in self._files(self._classes_so_far()) if os.path.isfile(file)]  # noqa: PTH113

    def remove(self) -> None:
        """Deletes the files, so that none from another model or photo passes for the result."""
        if existing := self.existing():
            self._write_receipt(classes=self._classes_so_far())
        for file in existing:
            remove(file)

    def write(self, photo: Rgb, result: Result, *, probabilities: bool) -> None:
        self._write_receipt(classes=self.classes)
        for name, plane in result.probabilities.items() if probabilities else ():
            levels = np.rint(plane * 65535).astype(np.uint16)
            write_bytes(self.class_file(PROBABILITIES, name), _png(levels))
        # OpenCV encodes from blue, green and red, and this is also the copy that is drawn on.
        canvas = cv2.cvtColor(photo, cv2.COLOR_RGB2BGR)
        write_bytes(browser.photo_files(self.out, self.stem)[0], browser.picture(canvas))
        for file, content in self._findings(canvas, result):
            write_bytes(file, content)

    def rewrite(self, photo: Rgb, result: Result) -> None:
        """Replaces the files that show lesions, except those that the user has edited."""
        ledger = ledger_of(self.receipt_file)
        for file, content in self._findings(cv2.cvtColor(photo, cv2.COLOR_RGB2BGR), result):
            if not (ledger and ledger.is_foreign(file)):
                write_bytes(file, content)

    def amend(self, **changes: Any) -> None:
        self._write_receipt(**self.receipt() | changes)

    def _findings(self, canvas: Bgr, result: Result) -> Iterator[tuple[Path, bytes]]:
        for name, mask in result.masks.items():
            yield self.class_file(MASKS, name), mask_png(mask)
        outlines = find_outlines(result.prediction, result.classes)
        yield browser.photo_files(self.out, self.stem)[1], browser.findings(result)
        yield self._overlay_file, overlay(canvas, outlines, result)

    def finish(self, **made_from: Any) -> None:
        self._write_receipt(classes=self.classes, present=self._present(), **made_from)

    def class_file(self, kind: str, name: str) -> Path:
        return self.out / kind / f"{self.stem}_{name}.png"

    @property
    def receipt_file(self) -> Path:
        return self.out / browser.FOLDER / f"{self.stem}.json"

    @property
    def _overlay_file(self) -> Path:
        return self.out / _OVERLAYS / f"{self.stem}.jpg"

    def _classes_so_far(self) -> list[str]:
        return sorted({*self.classes, *self.receipt().get("classes", CLASSES)})

    def _files(self, classes: Sequence[str]) -> list[Path]:
        by_class = [self.class_file(kind, c) for kind in (MASKS, PROBABILITIES) for c in classes]
        return [self._overlay_file, *browser.photo_files(self.out, self.stem), *by_class]

    def _present(self) -> list[bool]:
        # A power cut may leave a file empty.
        return [file.exists() and file.stat().st_size > 0 for file in self._files(self.classes)]

    def _write_receipt(self, **content: Any) -> None:
        write_bytes(self.receipt_file, json.dumps(content).encode())


def mask_png(mask: Bool[np.ndarray, "height width"]) -> bytes:
    return _png(mask.view(np.uint8) * 255) if mask.any() else _empty_png(mask.shape)


def _png(levels: np.ndarray) -> bytes:
    return cv2.imencode(".png", levels)[1].tobytes()


@functools.lru_cache(4)
def _empty_png(size: tuple[int, ...]) -> bytes:
    return _png(np.zeros(size, np.uint8))
