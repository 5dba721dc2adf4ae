"""Depthwise convolution, which filters each channel with a kernel of its own."""

import functools
import itertools

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from drjax.ops.conv import LAYOUT
from drjax.ops.layout import Maps, batch_to_space, pad_to_multiple, space_to_batch
from drjax.ops.lowering import use_cpu_rewrites

Taps = Float[Array, "rows columns channels"]
# The row and column of the tap that lies over the output pixel.
Origin = tuple[int, int]


def depthwise_conv(
    x: Maps, kernel: Float[Array, "size size 1 channels"], *, stride: int = 1, dilation: int = 1
) -> Maps:
    """Convolves each channel with a square kernel of odd size, zero-padded by its reach."""
    size, _, _, channels = kernel.shape
    reach = size // 2
    has_rewrite = stride == 1 or (stride == 2 and dilation == 1 and size > 1)
    if not (use_cpu_rewrites() and has_rewrite):
        return lax.conv_general_dilated(
            x,
            kernel.astype(x.dtype),
            window_strides=(stride, stride),
            padding=[(dilation * reach, dilation * reach)] * 2,
            rhs_dilation=(dilation, dilation),
            dimension_numbers=LAYOUT,
            feature_group_count=channels,
        )
    # XLA's CPU backend has no fast grouped convolution, but it vectorises sums of slices well.
    maps, taps = x.astype(jnp.float32), kernel[:, :, 0].astype(jnp.float32)
    if stride == 2:
        return _halving(maps, taps).astype(x.dtype)
    interleaved = space_to_batch(pad_to_multiple(maps, dilation), dilation)
    y = batch_to_space(_correlate(interleaved, taps, (reach, reach)), dilation)
    return y[:, : x.shape[1], : x.shape[2]].astype(x.dtype)


def _halving(x: Maps, taps: Taps) -> Maps:
    """Convolves at stride 2, as four convolutions at stride 1.

    Each tap meets only even or only odd rows, and likewise columns. Splitting the map that way
    keeps interior padding, which is slow, out of the gradient.
    """
    x = pad_to_multiple(x, 2)
    batch, height, width, channels = x.shape
    blocks = x.reshape(batch, height // 2, 2, width // 2, 2, channels)
    phases = blocks.transpose(2, 4, 0, 1, 3, 5).reshape(4, batch, height // 2, width // 2, channels)
    reach, parts = len(taps) // 2, []
    for index, phase in enumerate(jnp.unstack(phases)):
        row, column = divmod(index, 2)
        top, first_row = divmod(reach + row, 2)
        left, first_column = divmod(reach + column, 2)
        parts.append(_correlate(phase, taps[first_row::2, first_column::2], (top, left)))
    return functools.reduce(jnp.add, parts)


def _padded(x: Maps, taps: Taps, origin: Origin) -> Maps:
    top, left = origin
    bottom, right = taps.shape[0] - 1 - top, taps.shape[1] - 1 - left
    # Without the barrier, XLA would pad again for every tap.
    return lax.optimization_barrier(jnp.pad(x, ((0, 0), (top, bottom), (left, right), (0, 0))))


def _sum_of_taps(x: Maps, taps: Taps, origin: Origin) -> Maps:
    _, height, width, _ = x.shape
    padded = _padded(x, taps, origin)
    terms = [
        padded[:, row : row + height, column : column + width] * taps[row, column]
        for row, column in itertools.product(range(taps.shape[0]), range(taps.shape[1]))
    ]
    return lax.optimization_barrier(functools.reduce(jnp.add, terms))


def _taps_gradient(x: Maps, taps: Taps, origin: Origin, cotangent: Maps) -> Taps:
    """Adds up each tap's products a row at a time, which stays in the cache.

    A reduction for each tap would read both maps from memory again and again.
    """
    batch, height, width, channels = x.shape
    rows, columns, _ = taps.shape
    padded = _padded(x, taps, origin)

    def add_row(row: Int[Array, ""], sums: list[Maps]) -> list[Maps]:
        window = lax.dynamic_slice_in_dim(padded, row, rows, axis=1)
        weights = lax.dynamic_slice_in_dim(cotangent, row, 1, axis=1)
        return [
            total + window[:, :, column : column + width] * weights
            for column, total in enumerate(sums)
        ]

    zeros = jnp.zeros((batch, rows, width, channels), x.dtype)
    sums = lax.fori_loop(0, height, add_row, [zeros] * columns)
    return jnp.stack([total.sum((0, 2)) for total in sums], axis=1)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _correlate(x: Maps, taps: Taps, origin: Origin) -> Maps:
    return _sum_of_taps(x, taps, origin)


def _forward(x: Maps, taps: Taps, origin: Origin) -> tuple[Maps, tuple[Maps, Taps]]:
    return _sum_of_taps(x, taps, origin), (x, taps)


def _backward(origin: Origin, inputs: tuple[Maps, Taps], cotangent: Maps) -> tuple[Maps, Taps]:
    x, taps = inputs
    mirrored = (taps.shape[0] - 1 - origin[0], taps.shape[1] - 1 - origin[1])
    return (
        _sum_of_taps(cotangent, taps[::-1, ::-1], mirrored),
        _taps_gradient(x, taps, origin, cotangent),
    )


_correlate.defvjp(_forward, _backward)
