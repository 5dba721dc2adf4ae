"""Pictures of a photo beside its truth and a prediction."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from drjax.classes import LONG_NAMES
from drjax.data.images import Planes, Rgb
from drjax.files import replacing
from drjax.inference.prediction import Prediction
from drjax.reports.overlays import COLOURS, NOTICE, Outlines, find_outlines, mask_outlines

_PANEL_WIDTH = 1000
_BAR_HEIGHT = 34


def comparison(
    image: Rgb, truth: Planes, prediction: Prediction, classes: Sequence[str]
) -> Image.Image:
    """Three panels above a legend: the photo, the outlined truth, and the outlined prediction."""
    scale = _PANEL_WIDTH / image.shape[1]
    photo = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    panels = {
        "photo": photo,
        "truth": _outlined(photo, mask_outlines(truth, classes), scale),
        "prediction": _outlined(photo, find_outlines(prediction, classes), scale),
    }
    bars = (_BAR_HEIGHT, _BAR_HEIGHT), (0, 0), (0, 0)
    picture = Image.fromarray(np.pad(np.hstack(list(panels.values())), bars))
    pen, font = ImageDraw.Draw(picture), ImageFont.load_default(22)
    for index, title in enumerate(panels):
        pen.text((10 + index * _PANEL_WIDTH, 4), title, "white", font)
    left = 10.0
    for name in classes:
        label = f"{name} {LONG_NAMES[name]}"
        pen.text((left, picture.height - _BAR_HEIGHT + 4), label, COLOURS[name], font)
        left += pen.textlength(label, font) + 40
    pen.text((picture.width - 10, picture.height - _BAR_HEIGHT + 4), NOTICE, "grey", font, "ra")
    return picture


def save_picture(picture: Image.Image, path: Path) -> None:
    with replacing(path) as temporary:
        picture.save(temporary)


def _outlined(photo: Rgb, outlines: Outlines, scale: float) -> Rgb:
    """Outlines are found at native size, so a microaneurysm keeps at least a dot."""
    canvas = photo.copy()
    for name, lines in outlines.items():
        scaled = [((line + 0.5) * scale).astype(np.int32) for line in lines]
        cv2.polylines(canvas, scaled, isClosed=True, color=COLOURS[name], thickness=2)
    return canvas
