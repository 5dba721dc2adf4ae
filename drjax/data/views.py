"""A photo as a network sees it, and the way back to the photo's own pixels.

These run in OpenCV, since a jitted resize would be compiled again for every size of photo.
"""

from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Bool, Float, UInt8

from drjax.data.framing import Framing, Size, TypicalPhoto
from drjax.data.images import Rgb
from drjax.data.retina import FLAT_COLOUR, Retina, Window, flatten_light

_SIZE_STEPS = 6


class View(NamedTuple):
    """`image` is the photo's `window`, resized to `size`, then padded at the bottom and right."""

    image: Rgb
    size: Size
    window: Window
    photo_size: Size
    inside: Bool[np.ndarray, "rows columns"] | None = None  # Where the rest was blanked out.

    def coverage(self, mask: np.ndarray) -> UInt8[np.ndarray, "rows columns"]:
        """How much of each of the image's pixels a mask of the photo covers, from 0 to 255."""
        shares = _resize(mask[self.window].view(np.uint8) * 255, self.size)
        return _pad(shares, self.image.shape[:2], (0,))

    def restore(self, plane: Float[np.ndarray, "rows columns"]) -> Float[np.ndarray, "h w"]:
        """A plane of the image's size, resized to the window's."""
        rows, columns = self.window
        size = rows.stop - rows.start, columns.stop - columns.start
        return _resize(plane[: self.size[0], : self.size[1]], size)

    def restore_boxes(self, boxes: Float[np.ndarray, "boxes 4"]) -> Float[np.ndarray, "boxes 4"]:
        """From (x0, y0, x1, y1) in the image to the same in the photo."""
        (top, bottom), (left, right) = ((side.start, side.stop) for side in self.window)
        shares = (boxes / np.tile(self.size[::-1], 2)).clip(0, 1)
        return shares * np.tile((right - left, bottom - top), 2) + np.tile((left, top), 2)


def whole_view(photo: Rgb, size: Size) -> View:
    height, width, _ = photo.shape
    return View(_resize(photo, size), size, (slice(0, height), slice(0, width)), (height, width))


def flat_view(photo: Rgb, retina: Retina, framing: Framing) -> View:
    """Under the `retina` framing."""
    diameter = framing.diameter
    return retina_view(photo, retina, (diameter, diameter), framing.light_sigma * diameter)


def retina_view(
    photo: Rgb, retina: Retina, diameters: tuple[float, float], sigma: float | None = None
) -> View:
    """The retina alone, with these diameters down and across, and with `sigma` its light evened.

    Sides are padded to one of a few lengths, so new photos seldom need a new compiled program.
    """
    part = photo[retina.window]
    rows, columns = np.multiply(part.shape[:2], diameters) / retina.diameter
    size = max(1, round(rows)), max(1, round(columns))
    image = _resize(part, size)
    inside = None
    if sigma:
        image = flatten_light(image, inside := retina.mask(size), sigma)
    image = _pad(image, padded_size(size, diameters), FLAT_COLOUR if sigma else (0, 0, 0))
    return View(image, size, retina.window, (photo.shape[0], photo.shape[1]), inside)


def padded_size(size: tuple[float, float], diameters: tuple[float, float]) -> Size:
    steps = 32 * np.ceil(np.divide(diameters, 32 * _SIZE_STEPS))
    rows, columns = steps * np.ceil(size / steps)
    return int(rows), int(columns)


def redrawn(x: np.ndarray, retina: Retina, typical: TypicalPhoto) -> np.ndarray:
    """A photo or a plane of it as the typical camera would show it: as large, and centred."""
    part = x[retina.window]
    rows, columns = np.multiply(part.shape[:2], typical.diameter / retina.diameter).round()
    part = _resize(part, (int(rows), int(columns)))
    top, left = np.subtract(typical.size, part.shape[:2]) // 2
    shift = np.array([[1, 0, left], [0, 1, top]], float)
    return cv2.warpAffine(part, shift, typical.size[::-1], flags=cv2.INTER_NEAREST)


def _resize(x: np.ndarray, size: Size) -> np.ndarray:
    shrinks = size[0] <= x.shape[0] and size[1] <= x.shape[1]
    return cv2.resize(x, size[::-1], interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR)


def _pad(x: np.ndarray, size: tuple[int, ...], colour: tuple[int, ...]) -> np.ndarray:
    bottom, right = size[0] - x.shape[0], size[1] - x.shape[1]
    return cv2.copyMakeBorder(x, 0, bottom, 0, right, cv2.BORDER_CONSTANT, value=colour)
