"""Wraps any function from an image to logits: in a sliding window, or averaged over flips."""

import itertools
import math
from collections.abc import Callable

import numpy as np
from jaxtyping import Float

from drjax.data.images import Rgb, Size
from drjax.tasks.heads import Logits

Network = Callable[[Rgb], Logits]

# Tiles start on multiples of every network's stride, so they pool as the whole frame would.
_ALIGNMENT = 32
_OVERLAP = 192
_FLIPS = ((1, 1), (1, -1), (-1, 1), (-1, -1))


def tile_size(size: Size, most_pixels: float) -> Size:
    """Returns the tile that covers `size` with the least work, or the smallest if none fits."""
    lengths = [{_length(side, count): count for count in range(32, 0, -1)} for side in size]

    def cost(tile: tuple[int, ...]) -> tuple[float, int]:
        count = lengths[0][tile[0]] * lengths[1][tile[1]]
        return max(math.prod(tile), most_pixels), count * math.prod(tile)

    rows, columns = min(itertools.product(*lengths), key=cost)
    return rows, columns


def sliding_window(network: Network, image: Rgb, tile: Size) -> Logits:
    """Blends overlapping tiles, each fading out toward the edges where it saw least."""
    if tile == image.shape[:2]:
        return network(image)
    starts = [_starts(side, length) for side, length in zip(image.shape, tile, strict=False)]
    fade = np.outer(*map(_fade, tile))
    total: Logits | None = None
    weight = np.zeros(image.shape[:2], np.float32)
    for top, left in itertools.product(*starts):
        window = np.s_[top : top + tile[0], left : left + tile[1]]
        logits = network(image[window])
        if total is None:
            total = np.zeros((len(logits), *weight.shape), np.float32)
        total[:, *window] += fade * logits
        weight[window] += fade
    assert total is not None
    return total / weight


def over_flips(network: Network, image: Rgb) -> Logits:
    """Returns the mean over the image as it is, mirrored, upside down, and both."""
    parts = (network(image[::down, ::across])[:, ::down, ::across] for down, across in _FLIPS)
    return np.sum(list(parts), axis=0) / len(_FLIPS)


def _length(side: int, count: int) -> int:
    """Returns the length of `count` overlapping tiles whose last starts on the alignment too."""
    step = max(side - _OVERLAP, 0) // count // _ALIGNMENT * _ALIGNMENT
    return side - (count - 1) * step if step >= _OVERLAP else side


def _starts(side: int, length: int) -> list[int]:
    step = max((length - _OVERLAP) // _ALIGNMENT, 1) * _ALIGNMENT
    return [*range(0, side - length, step), side - length]


def _fade(length: int) -> Float[np.ndarray, " length"]:
    inward = np.minimum(np.arange(length), np.arange(length)[::-1]) + 1
    return (np.minimum(inward / _OVERLAP, 1) ** 3).astype(np.float32)
