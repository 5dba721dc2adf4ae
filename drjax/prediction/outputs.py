"""The layout of `predict`'s folder, and the files of each photo in it."""

import contextlib
import dataclasses
import functools
import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from drjax._io.files import lock_or_refuse, write_bytes, write_json
from drjax._io.output_folders import PREDICT
from drjax.classes import CLASSES
from drjax.data.images import Rgb
from drjax.errors import DrjaxError
from drjax.inference.model import Result
from drjax.prediction.rows import Row
from drjax.reports import browser
from drjax.reports.overlays import find_outlines, overlay

LESIONS, SUMMARY, REPORT = "lesions.csv", "summary.csv", "report.html"
_MASKS, _OVERLAYS, _PROBABILITIES = "masks", "overlays", "probabilities"
_FOLDERS = (_MASKS, _OVERLAYS, _PROBABILITIES, browser.FOLDER)


@contextlib.contextmanager
def claim(out: Path, photos: Iterable[Path], settings: dict[str, Any]) -> Iterator[None]:
    """Holds the folder, unless results would replace anything but earlier results."""
    PREDICT.check(out)
    folders = {(out / name).resolve() for name in _FOLDERS}
    for photo in photos:
        if not folders.isdisjoint(photo.resolve().parents):
            raise DrjaxError(f"{photo} lies among the results in {out}. Use another --out.")
    out.mkdir(parents=True, exist_ok=True)
    refusal = f"Another process is predicting into {out}. Use another --out."
    with lock_or_refuse(out / ".predict.lock", refusal):
        # Until the new tables are there, the old ones would describe files that are being replaced.
        for name in (SUMMARY, LESIONS, REPORT):
            (out / name).unlink(missing_ok=True)
        write_json(out / PREDICT.record, settings)
        yield


@dataclasses.dataclass(frozen=True)
class PhotoOutputs:
    """One photo's files. Their receipt is written last, and says what they were made from."""

    out: Path
    stem: str
    classes: Sequence[str]

    def reusable(self, key: str) -> Row | None:
        """Returns the row of summary.csv, if all files are there and were made under this key."""
        receipt = self._receipt()
        is_whole = receipt.get("key") == key and receipt["sizes"] == self._sizes()
        return receipt["row"] if is_whole else None

    def lesions(self) -> list[Row]:
        return json.loads(self._receipt_file.read_bytes())["lesions"]

    def remove(self) -> None:
        """Deletes the files, so that none from another model or photo passes for the result."""
        classes = sorted({*self.classes, *self._receipt().get("classes", CLASSES)})
        self._write_receipt(classes=classes)
        for file in self._files(classes):
            file.unlink(missing_ok=True)

    def write(self, photo: Rgb, result: Result, *, probabilities: bool) -> None:
        for name, mask in result.masks.items():
            content = _png(mask.view(np.uint8) * 255) if mask.any() else _empty_png(mask.shape)
            write_bytes(self._class_file(_MASKS, name), content)
        for name, plane in result.probabilities.items() if probabilities else ():
            levels = np.rint(plane * 65535).astype(np.uint16)
            write_bytes(self._class_file(_PROBABILITIES, name), _png(levels))
        # OpenCV encodes from blue, green and red, and this is also the copy that is drawn on.
        canvas = cv2.cvtColor(photo, cv2.COLOR_RGB2BGR)
        outlines = find_outlines(result.prediction, result.classes)
        browser.write_photo_files(self.out, self.stem, canvas, outlines, result)
        write_bytes(self._overlay_file, overlay(canvas, outlines, result))

    def finish(self, key: str, row: Row, lesions: list[Row]) -> None:
        self._write_receipt(
            classes=self.classes, key=key, sizes=self._sizes(), row=row, lesions=lesions
        )

    @property
    def _receipt_file(self) -> Path:
        return self.out / browser.FOLDER / f"{self.stem}.json"

    @property
    def _overlay_file(self) -> Path:
        return self.out / _OVERLAYS / f"{self.stem}.jpg"

    def _class_file(self, kind: str, name: str) -> Path:
        return self.out / kind / f"{self.stem}_{name}.png"

    def _files(self, classes: Sequence[str]) -> list[Path]:
        planes = [self._class_file(kind, c) for kind in (_MASKS, _PROBABILITIES) for c in classes]
        return [self._overlay_file, *browser.photo_files(self.out, self.stem), *planes]

    def _sizes(self) -> list[int | None]:
        return [f.stat().st_size if f.exists() else None for f in self._files(self.classes)]

    def _receipt(self) -> dict[str, Any]:
        try:
            return json.loads(self._receipt_file.read_bytes())
        except (OSError, ValueError):
            return {}

    def _write_receipt(self, **content: Any) -> None:
        write_bytes(self._receipt_file, json.dumps(content).encode())


def _png(levels: np.ndarray) -> bytes:
    return cv2.imencode(".png", levels)[1].tobytes()


@functools.lru_cache(4)
def _empty_png(size: tuple[int, ...]) -> bytes:
    return _png(np.zeros(size, np.uint8))
