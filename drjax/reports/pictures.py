"""Pictures of a photo beside its truth and a prediction."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from drjax.classes import LONG_NAMES, precedence
from drjax.data.images import Planes, Rgb
from drjax.files import replacing
from drjax.tasks.base import Boxes, Prediction

# Far from the retina's reds and yellows, and from each other.
_COLOURS = ((0, 255, 0), (0, 90, 255), (0, 255, 255), (255, 0, 255), (255, 255, 255))
_PANEL_WIDTH = 1000
_BAR_HEIGHT = 34
_LEAST_BOX_SCORE = 0.5


def comparison(
    image: Rgb, truth: Planes, prediction: Prediction, classes: Sequence[str]
) -> Image.Image:
    """Three panels above a legend: the photo, the outlined truth, and the outlined prediction."""
    scale = _PANEL_WIDTH / image.shape[1]
    photo = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    panels = {
        "photo": photo,
        "truth": _outlined(photo, truth, classes),
        "prediction": (
            _outlined(photo, prediction.masks, classes)
            if prediction.boxes is None
            else _boxed(photo, prediction.boxes, scale)
        ),
    }
    bars = (_BAR_HEIGHT, _BAR_HEIGHT), (0, 0), (0, 0)
    picture = Image.fromarray(np.pad(np.hstack(list(panels.values())), bars))
    pen, font = ImageDraw.Draw(picture), ImageFont.load_default(22)
    for index, title in enumerate(panels):
        pen.text((10 + index * _PANEL_WIDTH, 4), title, "white", font)
    left = 10.0
    for name, colour in zip(classes, _COLOURS, strict=True):
        label = f"{name} {LONG_NAMES[name]}"
        pen.text((left, picture.height - _BAR_HEIGHT + 4), label, colour, font)
        left += pen.textlength(label, font) + 40
    notice = "Research software, not a medical device."
    pen.text((picture.width - 10, picture.height - _BAR_HEIGHT + 4), notice, "grey", font, "ra")
    return picture


def save_picture(picture: Image.Image, path: Path) -> None:
    with replacing(path) as temporary:
        picture.save(temporary)


def _boxed(photo: Rgb, boxes: Boxes, scale: float) -> Rgb:
    canvas = photo.copy()
    for corners, score, label in zip(*boxes, strict=True):
        if score > _LEAST_BOX_SCORE:
            x0, y0, x1, y1 = (corners * scale).round().astype(int).tolist()
            cv2.rectangle(canvas, (x0, y0), (x1, y1), _COLOURS[label - 1], thickness=2)
    return canvas


def _outlined(photo: Rgb, planes: Planes, classes: Sequence[str]) -> Rgb:
    """Outlines are found at native size, so a microaneurysm keeps at least a dot."""
    canvas, scale = photo.copy(), photo.shape[1] / planes.shape[2]
    for index in reversed(precedence(classes)):
        mask = np.ascontiguousarray(planes[index]).view(np.uint8)
        outlines, _ = cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
        scaled = [((outline + 0.5) * scale).astype(np.int32) for outline in outlines]
        cv2.polylines(canvas, scaled, isClosed=True, color=_COLOURS[index], thickness=2)
    return canvas
