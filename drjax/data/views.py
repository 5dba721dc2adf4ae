"""A photo as a network sees it, and the way back to the photo's own pixels.

The paper's resizing and cutting are jitted, so they run on a GPU. A retina's window is resized in
OpenCV, since its size differs from photo to photo and each size would be compiled again.
"""

import functools
from typing import TYPE_CHECKING, NamedTuple

import cv2
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Shaped, UInt8

from drjax.data.images import Rgb, Size
from drjax.data.retina import FLAT_COLOUR, Retina, Window, flatten_light
from drjax.ops.resize import resize

if TYPE_CHECKING:
    from drjax.data.framing import Framing

_SIZE_STEPS = 6


class View(NamedTuple):
    """A window of a photo, resized to `size` and then padded at the bottom and right.

    Attributes:
        inside: the pixels of the retina, if the rest was blanked out.
        is_whole: whether it is the whole photo, and not a window round its retina.
    """

    image: Rgb
    size: Size
    window: Window
    photo_size: Size
    inside: Bool[np.ndarray, "rows columns"] | None = None
    is_whole: bool = False

    @property
    def pixel_area(self) -> float:
        """This many of the photo's pixels make one of the image's."""
        rows, columns = (side.stop - side.start for side in self.window)
        return rows * columns / (self.size[0] * self.size[1])

    def coverage(
        self, mask: Shaped[np.ndarray, "height width"]
    ) -> UInt8[np.ndarray, "rows columns"]:
        """Returns how much of each of the image's pixels a photo's mask covers, from 0 to 255.

        The mask is bool, or soft in those same levels.
        """
        part = mask[self.window]
        shares = _resize(part.view(np.uint8) * 255 if part.dtype == bool else part, self.size)
        return _pad(shares, self.image.shape[:2], (0,))

    def restore(self, plane: Float[np.ndarray, "rows columns"]) -> Float[np.ndarray, "h w"]:
        """Resizes a map of the image's size to the size of the window in the photo."""
        rows, columns = self.window
        size = rows.stop - rows.start, columns.stop - columns.start
        return _resize(plane[: self.size[0], : self.size[1]], size)

    def restore_boxes(self, boxes: Float[np.ndarray, "boxes 4"]) -> Float[np.ndarray, "boxes 4"]:
        """Moves boxes, as (x0, y0, x1, y1), from the image to the photo."""
        (top, bottom), (left, right) = ((side.start, side.stop) for side in self.window)
        shares = (boxes / np.tile(self.size[::-1], 2)).clip(0, 1)
        return shares * np.tile((right - left, bottom - top), 2) + np.tile((left, top), 2)


def whole_view(photo: Rgb, size: Size) -> View:
    """Returns the whole photo at this size."""
    height, width, _ = photo.shape
    image = photo if size == (height, width) else np.asarray(resize_photo(photo, size))
    return View(image, size, (slice(0, height), slice(0, width)), (height, width), is_whole=True)


def flat_view(photo: Rgb, retina: Retina, framing: Framing) -> View:
    """Returns the retina at the framing's diameter, with its light evened out."""
    diameter, sigma = framing.diameter, framing.light_sigma * framing.diameter
    return retina_view(photo, retina, (diameter, diameter), sigma, framing.light_by_channel)


def retina_view(
    photo: Rgb,
    retina: Retina,
    diameters: tuple[float, float],
    sigma: float | None = None,
    by_channel: float = 0.0,
) -> View:
    """Returns the retina with these diameters down and across. `sigma` evens out its light.

    Sides are padded to one of a few lengths, so new photos seldom need a new compiled program.
    """
    part = photo[retina.window]
    rows, columns = np.multiply(part.shape[:2], diameters) / retina.diameter
    size = max(1, round(rows)), max(1, round(columns))
    image = _resize(part, size)
    inside = None
    if sigma:
        image = flatten_light(image, inside := retina.mask(size), sigma, by_channel)
    image = _pad(image, padded_size(size, diameters), FLAT_COLOUR if sigma else (0, 0, 0))
    return View(image, size, retina.window, (photo.shape[0], photo.shape[1]), inside)


def padded_size(size: tuple[float, float], diameters: tuple[float, float]) -> Size:
    steps = 32 * np.ceil(np.divide(diameters, 32 * _SIZE_STEPS))
    rows, columns = steps * np.ceil(size / steps)
    return int(rows), int(columns)


def centred(x: UInt8[np.ndarray, "..."], used: Size, size: Size) -> UInt8[np.ndarray, "..."]:
    """Sets the `used` part of a padded image in the middle of a black frame of this size."""
    top, left = np.subtract(size, used) // 2
    shift = np.array([[1, 0, left], [0, 1, top]], float)
    return cv2.warpAffine(x, shift, size[::-1], flags=cv2.INTER_NEAREST)


@functools.partial(jax.jit, static_argnums=1)
def resize_photo(
    image: UInt8[Array, "height width 3"], size: Size
) -> UInt8[Array, "rows columns 3"]:
    # Halves round up, as they do in OpenCV.
    return jnp.floor(resize(image, size, axes=(0, 1)) + 0.5).astype(jnp.uint8)


@functools.partial(jax.jit, static_argnums=1)
def resize_mask(mask: Bool[Array, "height width"], size: Size) -> Bool[Array, "rows columns"]:
    return keep_lesions(resize(mask, size))


@jax.jit
def keep_lesions(coverage: Float[Array, "rows columns"]) -> Bool[Array, "rows columns"]:
    """Keeps the half-covered pixels, and one of each lesion that is too small to have any."""
    padded = jnp.pad(coverage, 1)
    rows = jnp.maximum(jnp.maximum(padded[:-2], padded[1:-1]), padded[2:])
    highest = jnp.maximum(jnp.maximum(rows[:, :-2], rows[:, 1:-1]), rows[:, 2:])
    return (coverage >= 0.5) | ((coverage > 1e-4) & (coverage >= highest))


@functools.partial(jax.jit, static_argnames="axis")
def quadrants(x: Shaped[Array, "..."], axis: int) -> list[Shaped[Array, "..."]]:
    """Cuts in four, in reading order. `axis` is the height, and the next one the width."""
    return [part for half in jnp.split(x, 2, axis) for part in jnp.split(half, 2, axis + 1)]


def _resize(x: np.ndarray, size: Size) -> np.ndarray:
    shrinks = size[0] <= x.shape[0] and size[1] <= x.shape[1]
    return cv2.resize(x, size[::-1], interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR)


def _pad(x: np.ndarray, size: tuple[int, ...], colour: tuple[int, ...]) -> np.ndarray:
    bottom, right = size[0] - x.shape[0], size[1] - x.shape[1]
    return cv2.copyMakeBorder(x, 0, bottom, 0, right, cv2.BORDER_CONSTANT, value=colour)
