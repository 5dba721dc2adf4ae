"""Morphology on masks packed 32 pixels to a word, the leftmost pixel in the lowest bit."""

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Int32, UInt32

Bitmap = UInt32[Array, "height words"]

_BUCKET = 256


def pack(mask: Bool[Array, "height width"]) -> Bitmap:
    """Packs in JAX, padding the last word with zeros."""
    height, width = mask.shape
    bits = jnp.pad(mask.astype(bool), ((0, 0), (0, -width % 32))).reshape(height, -1, 32)
    return (bits.astype(jnp.uint32) << jnp.arange(32, dtype=jnp.uint32)).sum(-1, dtype=jnp.uint32)


def pack_on_host(mask: Bool[np.ndarray, "height width"]) -> UInt32[np.ndarray, "rows words"]:
    """Packs in NumPy and rounds the size up, so that similar sizes share a compiled program."""
    octets = np.packbits(mask, axis=1, bitorder="little")
    padding = (0, -octets.shape[0] % _BUCKET), (0, -octets.shape[1] % (_BUCKET // 8))
    return np.ascontiguousarray(np.pad(octets, padding)).view("<u4")


def area(bitmap: Bitmap) -> Int32[Array, ""]:
    """Returns the number of set pixels."""
    return lax.population_count(bitmap).sum(dtype=jnp.int32)


def outline(bitmap: Bitmap) -> Bitmap:
    """Returns the mask minus its erosion by a 3x3 cross, with zeros outside the frame."""
    (left, right), (above, below) = _beside(bitmap), _above_and_below(bitmap)
    return bitmap & ~(left & right & above & below)


def dilate(bitmap: Bitmap, squared_radius: Int32[Array, ""]) -> Bitmap:
    """Sets every pixel with dx^2 + dy^2 <= squared_radius to a set one.

    A disc is a union of rectangles, each wider and shorter than the last. Adding them tallest
    first lets all of them share one-pixel steps, so the cost is the radius and not its square.
    """
    radius = _floor_sqrt(squared_radius)

    def widen(_: Array, strip: Bitmap) -> Bitmap:
        left, right = _beside(strip)
        return strip | left | right

    def add_rectangle(step: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        disc, strip, reach = state
        new_reach = _floor_sqrt(squared_radius - (radius - step) ** 2)
        strip = lax.fori_loop(reach, new_reach, widen, strip)
        above, below = _above_and_below(disc)
        return disc | above | below | strip, strip, new_reach

    start = (jnp.zeros_like(bitmap), bitmap, jnp.int32(0))
    return lax.fori_loop(jnp.int32(0), radius + 1, add_rectangle, start)[0]


def _beside(bitmap: Bitmap) -> tuple[Bitmap, Bitmap]:
    padded = jnp.pad(bitmap, ((0, 0), (1, 1)))
    return bitmap << 1 | padded[:, :-2] >> 31, bitmap >> 1 | padded[:, 2:] << 31


def _above_and_below(bitmap: Bitmap) -> tuple[Bitmap, Bitmap]:
    padded = jnp.pad(bitmap, ((1, 1), (0, 0)))
    return padded[:-2], padded[2:]


def _floor_sqrt(number: Int32[Array, ""]) -> Int32[Array, ""]:
    # The half keeps an approximate square root from landing just under a whole number.
    return jnp.sqrt(number + 0.5).astype(jnp.int32)
