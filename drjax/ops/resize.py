"""Resizing with pixel centres at half-integers, as in OpenCV and PyTorch."""

import functools
from collections.abc import Mapping

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Shaped

from drjax.ops.layout import Maps


def upsample(x: Maps, factor: int) -> Maps:
    """Enlarges bilinearly by a whole factor, which needs only each pixel's two neighbours."""
    return sum_upsampled({0: sum_upsampled({0: x}, factor, axis=2)}, factor, axis=1)


def average_pool(x: Maps, factor: int) -> Maps:
    """Averages each `factor` by `factor` block, in float32. The sides must divide."""
    batch, height, width, channels = x.shape
    # Sums of slices, since XLA's CPU reductions over inner axes are slow.
    rows = x.reshape(batch, height // factor, factor, width * channels).astype(jnp.float32)
    rows = lax.optimization_barrier(functools.reduce(jnp.add, jnp.unstack(rows, axis=2)))
    blocks = rows.reshape(batch, height // factor, width // factor, factor, channels)
    return functools.reduce(jnp.add, jnp.unstack(blocks, axis=3)) / factor**2


def resize(
    x: Shaped[Array, "..."], size: tuple[int, int], *, axes: tuple[int, int] = (-2, -1)
) -> Float[Array, "..."]:
    """Resizes two axes to `size`: by area averaging where one shrinks, else bilinearly."""
    steps = [(axis % x.ndim, new) for axis, new in zip(axes, size, strict=True)]
    # Whole rows are cheap to gather, so the inner axis goes when the map is at its smallest.
    if size[0] > x.shape[axes[0]]:
        steps.reverse()
    for axis, new in steps:
        x = lax.optimization_barrier(_resize_axis(x, new, axis))
    return x


def sum_upsampled(parts: Mapping[int, Array], factor: int, axis: int) -> Array:
    """Enlarges each part along `axis`, and adds them up as a convolution adds its taps.

    The part with key -1, 0 or 1 is read that many output pixels ahead, and is 0 past the edge.
    """
    taps, weights = [], []
    for shift, x in parts.items():
        length = x.shape[axis]
        take = functools.partial(lax.slice_in_dim, x, axis=axis)
        before = jnp.concatenate([take(0, 1), take(0, length - 1)], axis)
        after = jnp.concatenate([take(1, length), take(length - 1, length)], axis)
        offsets = (np.arange(factor) + shift + 0.5) / factor - 0.5
        taps += [before, x, after]
        weights += [np.maximum(-offsets, 0), 1 - np.abs(offsets), np.maximum(offsets, 0)]
        if shift:
            # The repeated edge pixel is right for interpolation, but the tap past it must be 0.
            edge = np.arange(length) == (0 if shift < 0 else length - 1)
            taps.append(jnp.where(edge.reshape(-1, *(1,) * (x.ndim - axis - 1)), x, 0))
            weights.append(-np.eye(factor)[0 if shift < 0 else -1])
    y = jnp.tensordot(np.stack(weights, 1).astype(x.dtype), jnp.stack(taps), 1)
    return jnp.moveaxis(y, 0, axis + 1).reshape(*x.shape[:axis], -1, *x.shape[axis + 1 :])


def _resize_axis(x: Array, new: int, axis: int) -> Array:
    if new == x.shape[axis]:
        return x.astype(jnp.float32)
    sources, weights = _taps(x.shape[axis], new)
    weights = weights.reshape(*weights.shape, *(1,) * (x.ndim - axis - 1)).astype(np.float32)
    terms = [
        weight * jnp.take(x, source, axis, mode="clip")
        for source, weight in zip(sources, weights, strict=True)
    ]
    return functools.reduce(jnp.add, terms)


def _taps(
    old: int, new: int
) -> tuple[Shaped[np.ndarray, "taps new"], Float[np.ndarray, "taps new"]]:
    """Returns the source pixels of each output pixel, and their weights."""
    ratio = old / new
    # Bilinear interpolation is the area average over a footprint one source pixel wide.
    footprint = max(ratio, 1.0)
    start = (np.arange(new) + 0.5) * ratio - footprint / 2
    sources = np.floor(start).astype(np.int32) + np.arange(int(np.ceil(footprint)) + 1)[:, None]
    overlap = np.minimum(sources + 1, start + footprint) - np.maximum(sources, start)
    used = (overlap > 1e-9).any(axis=1)
    return sources[used].clip(0, old - 1), overlap[used].clip(0) / footprint
