"""Outlines of lesions, drawn over a photo with a legend."""

import itertools
from collections.abc import Mapping, Sequence

import cv2
import numpy as np
from jaxtyping import Int32, UInt8

from drjax.classes import is_disc, kind, long_name, precedence
from drjax.data.images import Masks
from drjax.inference.findings import Prediction
from drjax.inference.model import Result
from drjax.reports import NOTICE

Colour = tuple[int, int, int]

# RGB, far from the retina's reds and yellows, and from each other.
_OF_IDRID = {
    "MA": (0, 255, 0),
    "HE": (60, 130, 255),
    "EX": (0, 255, 255),
    "SE": (255, 0, 255),
    "OD": (255, 255, 255),
}
_OTHERS = ((170, 120, 255), (190, 255, 150), (255, 190, 230), (0, 170, 140), (160, 200, 255))


def colours_of(classes: Sequence[str]) -> dict[str, Colour]:
    unused = [colour for name, colour in _OF_IDRID.items() if name not in map(kind, classes)]
    spare = itertools.cycle([*unused[:4], *_OTHERS])
    return {name: _OF_IDRID.get(kind(name)) or next(spare) for name in classes}


Outlines = Mapping[str, Sequence[Int32[np.ndarray, "points 1 2"]]]
Bgr = UInt8[np.ndarray, "height width 3"]

_FONT = cv2.FONT_HERSHEY_SIMPLEX


def mask_outlines(masks: Masks, classes: Sequence[str]) -> Outlines:
    """Traces the regions' outermost pixels, by class and in the order to draw them."""
    outlines = {}
    for index in reversed(precedence(classes)):
        mask = np.ascontiguousarray(masks[index]).view(np.uint8)
        outlines[classes[index]] = cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]
    return outlines


def find_outlines(prediction: Prediction, classes: Sequence[str]) -> Outlines:
    """Traces the masks, or each of a detector's boxes."""
    if not prediction.are_boxes:
        return mask_outlines(prediction.masks, classes)
    outlines: dict[str, list[np.ndarray]] = {classes[i]: [] for i in reversed(precedence(classes))}
    for lesion in prediction.lesions:
        edges = np.subtract(lesion.box, (0, 0, 1, 1), dtype=np.int32)
        outlines[lesion.name].append(edges[[0, 1, 2, 1, 2, 3, 0, 3]].reshape(4, 1, 2))
    return outlines


def overlay(canvas: Bgr, outlines: Outlines, result: Result) -> bytes:
    """Draws on `canvas`, and returns it as JPEG."""
    colours = colours_of(result.classes)
    thickness = max(1, round(result.retina_diameter / 900))
    for name, lines in outlines.items():
        cv2.polylines(canvas, lines, True, colours[name][::-1], thickness)
    found = [lesion.name for lesion in result.lesions]
    legend = [
        (long_name(name) + ("" if is_disc(name) else f": {found.count(name)}"), colours[name])
        for name in result.classes
    ]
    line = max(11, round(min(canvas.shape[:2]) / 48))
    for row, (text, colour) in enumerate(legend, 1):
        _write(canvas, text, row * line, line, colour)
    _write(canvas, NOTICE, len(canvas) - line // 2, 0.7 * line, (190, 190, 190))
    return cv2.imencode(".jpg", canvas, (cv2.IMWRITE_JPEG_QUALITY, 90))[1].tobytes()


def _write(canvas: Bgr, text: str, baseline: int, line: float, colour: tuple[int, ...]) -> None:
    scale, thickness = line / 42, max(1, round(line / 24))
    cv2.putText(
        canvas, text, (int(line) // 2, baseline), _FONT, scale, colour[::-1], thickness, cv2.LINE_AA
    )
