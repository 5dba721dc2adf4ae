"""Pictures of photos with their truth, and with what a model made of them."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import cv2
import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from drjax._io.files import replacing
from drjax.classes import long_name
from drjax.data.images import Masks, Rgb
from drjax.inference.findings import Prediction
from drjax.reports import NOTICE
from drjax.reports.overlays import Outlines, colours_of, find_outlines, mask_outlines

_PANEL_WIDTH = 1000
_OUTCOME_WIDTH = 1400
_BAR_HEIGHT = 34
OUTCOME_COLOURS = {"hit": (0, 255, 60), "missed": (0, 110, 255), "false": (255, 0, 255)}
_TILE, _TILES_ACROSS = (600, 450), 4


def comparison(
    image: Rgb, truth: Masks, prediction: Prediction, classes: Sequence[str]
) -> Image.Image:
    """Draws the photo, the outlined truth and the outlined prediction, above a legend."""
    photo, scale = _scaled(image, _PANEL_WIDTH / image.shape[1])
    panels = {
        "photo": photo,
        "truth": _outlined(photo, mask_outlines(truth, classes), scale, classes),
        "prediction": _outlined(photo, find_outlines(prediction, classes), scale, classes),
    }
    return _side_by_side(list(panels.items()), classes)


def segments(
    name: str, image: Rgb, masks: Mapping[str, Masks], classes: Sequence[str], *, overlaid: bool
) -> Image.Image:
    """Draws the photo, then each of `masks` in its classes' colours, on the photo or on black."""
    photo, scale = _scaled(image, _PANEL_WIDTH / image.shape[1])
    panels = [(name, photo)]
    for title, of_classes in masks.items():
        canvas = image.copy() if overlaid else np.zeros_like(image)
        for mask, colour in zip(of_classes, colours_of(classes).values(), strict=True):
            canvas[mask] = colour
        panels.append((title, _scaled(canvas, scale)[0]))
    return _side_by_side(panels, classes)


def outcomes(image: Rgb, truth: Masks, predicted: Masks, classes: Sequence[int]) -> bytes:
    """Draws the photo as JPEG, with these classes' pixels coloured as hit, missed or false."""
    canvas, scale = _scaled(image, _OUTCOME_WIDTH / max(image.shape))
    counts = np.zeros((3, *canvas.shape[:2]), np.float32)
    # Enlarged first if need be, so that every pixel of the picture has a source.
    for true, marked in (
        (_at_least(truth[i], scale), _at_least(predicted[i], scale)) for i in classes
    ):
        rows, columns = np.divmod(np.flatnonzero(true | marked), true.shape[1])
        kinds = np.where(true[rows, columns], ~marked[rows, columns], 2)
        cells = (np.array([rows, columns]).T * canvas.shape[:2] // true.shape).T
        np.add.at(counts, (kinds, *cells), 1)
    shown = counts.max(0) > 0
    canvas = cv2.convertScaleAbs(canvas, alpha=0.75)
    canvas[shown] = np.array(list(OUTCOME_COLOURS.values()))[counts[:, shown].argmax(0)]
    return cv2.imencode(".jpg", canvas[..., ::-1], (cv2.IMWRITE_JPEG_QUALITY, 88))[1].tobytes()


def tile(name: str, image: Rgb, truth: Masks, classes: Sequence[str]) -> Image.Image:
    """Draws a small photo with its outlined masks, under its name."""
    photo, scale = _scaled(image, min(np.divide(_TILE, image.shape[1::-1])))
    outlined = _outlined(photo, mask_outlines(truth, classes), scale, classes, thickness=1)
    picture = ImageOps.pad(Image.fromarray(outlined), _TILE, centering=(0.5, 1))
    label = _printable(name)
    ImageDraw.Draw(picture).text((8, 4), label, "white", _font(18), stroke_width=2, stroke_fill=0)
    return picture


def contact_sheet(tiles: Sequence[Image.Image], classes: Sequence[str]) -> Image.Image:
    down = -(-len(tiles) // _TILES_ACROSS)
    sheet = Image.new("RGB", (_TILES_ACROSS * _TILE[0], down * _TILE[1]))
    for index, picture in enumerate(tiles):
        row, column = divmod(index, _TILES_ACROSS)
        sheet.paste(picture, (column * _TILE[0], row * _TILE[1]))
    return _with_legend(sheet, classes)


def save_picture(picture: Image.Image, path: Path) -> None:
    with replacing(path) as temporary:
        picture.save(temporary, quality=90)


def _scaled(image: Rgb, scale: float) -> tuple[Rgb, float]:
    return cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA), scale


def _at_least(mask: np.ndarray, scale: float) -> np.ndarray:
    factor = math.ceil(scale)
    return mask.repeat(factor, 0).repeat(factor, 1) if factor > 1 else mask


def _font(size: int) -> ImageFont.FreeTypeFont:
    """Loads a font with accents, which Pillow's own lacks."""
    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), size)


def _side_by_side(panels: Sequence[tuple[str, Rgb]], classes: Sequence[str]) -> Image.Image:
    bar = (_BAR_HEIGHT, 0), (0, 0), (0, 0)
    picture = Image.fromarray(np.pad(np.hstack([panel for _, panel in panels]), bar))
    for index, (title, _) in enumerate(panels):
        place = 10 + index * _PANEL_WIDTH, 4
        ImageDraw.Draw(picture).text(place, _printable(title), "white", _font(22))
    return _with_legend(picture, classes)


def _printable(name: str) -> str:
    return name.encode(errors="replace").decode()


def _with_legend(picture: Image.Image, classes: Sequence[str]) -> Image.Image:
    picture = ImageOps.expand(picture, (0, 0, 0, _BAR_HEIGHT))
    pen, font, left, top = (
        ImageDraw.Draw(picture),
        _font(22),
        10.0,
        picture.height - _BAR_HEIGHT + 4,
    )
    for name, colour in colours_of(classes).items():
        label = " ".join(dict.fromkeys((name, long_name(name))))
        pen.text((left, top), label, colour, font)
        left += pen.textlength(label, font) + 40
    pen.text((picture.width - 10, top), NOTICE, "grey", font, "ra")
    return picture


def _outlined(
    photo: Rgb, outlines: Outlines, scale: float, classes: Sequence[str], thickness: int = 2
) -> Rgb:
    """Outlines are found at native size, so a microaneurysm keeps at least a dot."""
    canvas, colours = photo.copy(), colours_of(classes)
    for name, lines in outlines.items():
        scaled = [((line + 0.5) * scale).astype(np.int32) for line in lines]
        cv2.polylines(canvas, scaled, isClosed=True, color=colours[name], thickness=thickness)
    return canvas
