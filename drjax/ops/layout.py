"""Padding, and moves between the spatial axes and the batch or channel axis."""

import jax.numpy as jnp
from jaxtyping import Array, Shaped

Maps = Shaped[Array, "batch height width channels"]


def ceil_div(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)


def pad_to(x: Maps, height: int, width: int, margin: int = 0) -> Maps:
    """Zero-pads to `height` by `width` at the bottom and right, then by `margin` all round."""
    rows, columns = height - x.shape[1], width - x.shape[2]
    return jnp.pad(x, ((0, 0), (margin, rows + margin), (margin, columns + margin), (0, 0)))


def pad_all_round(x: Maps, margin: int) -> Maps:
    return pad_to(x, x.shape[1], x.shape[2], margin)


def pad_to_multiple(x: Maps, multiple: int) -> Maps:
    height, width = (ceil_div(side, multiple) * multiple for side in x.shape[1:3])
    return pad_to(x, height, width)


def space_to_depth(x: Maps, block: int) -> Maps:
    """Packs each `block` by `block` square into the channels, ordered (row, column, channel)."""
    batch, height, width, _ = x.shape
    x = x.reshape(batch, height // block, block, width // block, -1)
    return x.swapaxes(2, 3).reshape(batch, height // block, width // block, -1)


def depth_to_space(x: Maps, block: int) -> Maps:
    """Undoes `space_to_depth`."""
    batch, height, width, _ = x.shape
    x = x.reshape(batch, height, width, block, -1)
    return x.swapaxes(2, 3).reshape(batch, height * block, width * block, -1)


def space_to_batch(x: Maps, block: int) -> Maps:
    """Splits each map into the `block`² interleaved maps that a dilated kernel never mixes."""
    batch, height, width, channels = x.shape
    x = x.reshape(batch, height // block, block, width // block, block, channels)
    return x.transpose(0, 2, 4, 1, 3, 5).reshape(-1, height // block, width // block, channels)


def batch_to_space(x: Maps, block: int) -> Maps:
    """Undoes `space_to_batch`."""
    _, height, width, channels = x.shape
    x = x.reshape(-1, block, block, height, width, channels)
    return x.transpose(0, 3, 1, 4, 2, 5).reshape(-1, height * block, width * block, channels)
