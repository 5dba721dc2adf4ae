"""The layout of `predict`'s folder, and the files of each photo in it."""

import functools
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from drjax.data.images import Rgb
from drjax.errors import DrjaxError
from drjax.files import write_bytes, write_json
from drjax.inference.model import Result
from drjax.reports import browser
from drjax.reports.overlays import find_outlines, overlay

RECORD, LESIONS, SUMMARY, REPORT = "predict.json", "lesions.csv", "summary.csv", "report.html"
_MASKS, _OVERLAYS, _PROBABILITIES = "masks", "overlays", "probabilities"
_FOLDERS = (_MASKS, _OVERLAYS, _PROBABILITIES, browser.FOLDER)
_CONTENTS = (*_FOLDERS, RECORD, LESIONS, SUMMARY, REPORT)


def is_output(entry: Path) -> bool:
    """Whether an earlier call wrote this file or folder."""
    record = entry.parent / RECORD
    return entry.name in _CONTENTS and record.is_file() and b'"drjax":' in record.read_bytes()


def claim(out: Path, photos: Iterable[Path], settings: dict[str, Any]) -> None:
    """Refuses a folder where results would replace anything but earlier results."""
    for entry in (out / name for name in _CONTENTS):
        if entry.exists() and not is_output(entry):
            raise DrjaxError(f"{entry} was not written by drjax predict. Use another --out.")
    folders = {(out / name).resolve() for name in _FOLDERS}
    for photo in photos:
        if not folders.isdisjoint(photo.resolve().parents):
            raise DrjaxError(f"{photo} lies among the results in {out}. Use another --out.")
    # Until the new tables are there, the old ones would describe files that are being replaced.
    for name in (LESIONS, SUMMARY, REPORT):
        (out / name).unlink(missing_ok=True)
    write_json(out / RECORD, settings)


def remove_earlier(out: Path, stem: str, classes: Iterable[str]) -> None:
    """So that nothing from another model or version of the photo passes for its result."""
    files = [_overlay_file(out, stem), *browser.photo_files(out, stem)]
    files += [_class_file(out, kind, stem, c) for kind in (_MASKS, _PROBABILITIES) for c in classes]
    for file in files:
        file.unlink(missing_ok=True)


def write_photo(out: Path, stem: str, photo: Rgb, result: Result, *, probabilities: bool) -> None:
    for name, mask in result.masks.items():
        content = _png(mask.view(np.uint8) * 255) if mask.any() else _empty_png(mask.shape)
        write_bytes(_class_file(out, _MASKS, stem, name), content)
    for name, plane in result.probabilities.items() if probabilities else ():
        levels = np.rint(plane * 65535).astype(np.uint16)
        write_bytes(_class_file(out, _PROBABILITIES, stem, name), _png(levels))
    # OpenCV encodes from blue, green and red, and this is also the copy that is drawn on.
    canvas = cv2.cvtColor(photo, cv2.COLOR_RGB2BGR)
    outlines = find_outlines(result.prediction, result.classes)
    browser.write_photo_files(out, stem, canvas, outlines, result)
    write_bytes(_overlay_file(out, stem), overlay(canvas, outlines, result))


def _class_file(out: Path, kind: str, stem: str, name: str) -> Path:
    return out / kind / f"{stem}_{name}.png"


def _overlay_file(out: Path, stem: str) -> Path:
    return out / _OVERLAYS / f"{stem}.jpg"


def _png(levels: np.ndarray) -> bytes:
    return cv2.imencode(".png", levels)[1].tobytes()


@functools.lru_cache(4)
def _empty_png(size: tuple[int, ...]) -> bytes:
    return _png(np.zeros(size, np.uint8))
