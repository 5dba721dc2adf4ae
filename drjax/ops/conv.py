"""Convolution, with its lowering chosen by platform and shape."""

import functools
import itertools

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from drjax.ops import winograd
from drjax.ops.layout import (
    Maps,
    batch_to_space,
    ceil_div,
    pad_all_round,
    pad_to,
    pad_to_multiple,
    space_to_batch,
    space_to_depth,
)
from drjax.ops.lowering import use_cpu_rewrites, with_gradient_of
from drjax.ops.resize import sum_upsampled, upsample

Kernel = Float[Array, "size size inputs outputs"]

LAYOUT = ("NHWC", "HWIO", "NHWC")
# With fewer channels Winograd's transforms cost more than the products they save.
_WINOGRAD_MIN_CHANNELS = 16
# Up to here they pay only in the backward pass, where one transform serves both gradients.
_NARROW_CHANNELS = 32
# XLA's convolution reads a larger kernel from memory again and again.
_CACHED_KERNEL_BYTES = 16 << 20
# It is also slow on short rows, and a hundred times so on a map smaller than the kernel.
_DIRECT_MIN_SIDE = 16


def conv(x: Maps, kernel: Kernel, *, stride: int = 1, dilation: int = 1) -> Maps:
    """Convolves with a square kernel of odd size, zero-padded by its reach on every side."""
    size, _, inputs, outputs = kernel.shape
    if not use_cpu_rewrites() or (stride > 1 and dilation > 1):
        padding = [(dilation * (size // 2),) * 2] * 2
        return lax.conv_general_dilated(
            x, kernel.astype(x.dtype), (stride,) * 2, padding, None, (dilation,) * 2, LAYOUT
        )
    # CPUs gain nothing from half precision, and Winograd's transforms would magnify its error.
    dtype, x, kernel = x.dtype, x.astype(jnp.float32), kernel.astype(jnp.float32)
    direct, unfolded = (functools.partial(f, stride=stride) for f in (_direct, _unfolded))
    is_small = min(x.shape[1:3]) < _DIRECT_MIN_SIDE
    if size == 1:
        y = pointwise(_subsample(x, stride), kernel[0, 0])
    elif (size, stride) == (3, 1) and _winograd_pays(x.shape, inputs, dilation):
        winograd_conv = functools.partial(_dilated_winograd, dilation=dilation)
        is_narrow = min(inputs, outputs) <= _NARROW_CHANNELS and dilation == 1 and not is_small
        y = (with_gradient_of(winograd_conv, direct) if is_narrow else winograd_conv)(x, kernel)
    elif dilation > 1 or (size, stride, max(x.shape[1:3])) == (3, 1, 2):
        y = _inside_taps(x, kernel, dilation)
    elif is_small or 4 * kernel.size > _CACHED_KERNEL_BYTES:
        y = unfolded(x, kernel)
    elif inputs < _WINOGRAD_MIN_CHANNELS and stride > 1:
        y = direct(x, kernel)
    else:
        y = with_gradient_of(unfolded, direct)(x, kernel)
    return y.astype(dtype)


def conv_joined(x: Maps, skip: Maps, kernel: Kernel) -> Maps:
    """Convolves `x`, bilinearly enlarged to the size of `skip` and joined with it, by 3x3."""
    factor, inputs = skip.shape[1] // x.shape[1], x.shape[3]
    if not use_cpu_rewrites():
        return conv(jnp.concatenate([upsample(x, factor) if factor > 1 else x, skip], -1), kernel)
    # In two parts, the joined map is never stored.
    own, y = kernel[:, :, :inputs], conv(skip, kernel[:, :, inputs:])
    if factor == 1:
        return y + conv(x, own)
    # Mixing channels commutes with interpolation, so the products can run on the small map.
    products = jnp.einsum("nhwi,rcio->crnhwo", x, own.astype(x.dtype))
    products = products.reshape(3, -1, *products.shape[3:])
    wide = sum_upsampled(dict(enumerate(products, -1)), factor, axis=2)
    return y + sum_upsampled(dict(enumerate(jnp.split(wide, 3), -1)), factor, axis=1)


def pointwise(x: Maps, matrix: Float[Array, "inputs outputs"]) -> Maps:
    return (x.reshape(-1, x.shape[3]) @ matrix).reshape(*x.shape[:3], -1)


def _direct(x: Maps, kernel: Kernel, stride: int) -> Maps:
    """Calls XLA's own convolution on a padded map, since it is fast only forward and unpadded."""
    x = pad_all_round(x, len(kernel) // 2)
    return lax.conv_general_dilated(x, kernel, (stride,) * 2, "VALID", dimension_numbers=LAYOUT)


def _subsample(x: Maps, stride: int) -> Maps:
    # A strided slice's gradient is an interior padding, which XLA's CPU backend runs slowly.
    x = pad_to_multiple(x, stride)
    batch, height, width, channels = x.shape
    return x.reshape(batch, height // stride, stride, width // stride, stride, channels)[
        :, :, 0, :, 0
    ]


def _winograd_pays(shape: tuple[int, ...], channels: int, dilation: int) -> bool:
    """Compares its count of products, padding included, with that of the taps inside the map."""
    tiled = direct = 1
    for side in shape[1:3]:
        tiled *= dilation * ceil_div(side, dilation * winograd.TILE) * winograd.WINDOW
        direct *= side + 2 * max(0, side - dilation)
    return channels >= _WINOGRAD_MIN_CHANNELS and 4 * tiled < 3 * direct


def _dilated_winograd(x: Maps, kernel: Kernel, dilation: int) -> Maps:
    y = winograd.winograd_conv(space_to_batch(pad_to_multiple(x, dilation), dilation), kernel)
    return batch_to_space(y, dilation)[:, : x.shape[1], : x.shape[2]]


def _inside_taps(x: Maps, kernel: Kernel, dilation: int) -> Maps:
    """Takes a product for each tap, over only the pixels where it falls inside the map."""
    _, height, width, _ = x.shape
    size = kernel.shape[0]
    y = jnp.zeros((*x.shape[:3], kernel.shape[3]), x.dtype)
    for row, column in itertools.product(range(size), repeat=2):
        down, right = (dilation * (tap - size // 2) for tap in (row, column))
        if abs(down) < height and abs(right) < width:
            top, bottom, left, far = max(down, 0), max(-down, 0), max(right, 0), max(-right, 0)
            part = pointwise(x[:, top : height - bottom, left : width - far], kernel[row, column])
            y += jnp.pad(part, ((0, 0), (bottom, top), (far, left), (0, 0)))
    return y


def _unfolded(x: Maps, kernel: Kernel, stride: int) -> Maps:
    """Takes one product with the stacked taps, each a plain slice of one phase of the stride."""
    size, _, inputs, outputs = kernel.shape
    height, width = (ceil_div(side, stride) for side in x.shape[1:3])
    margin = ceil_div(size // 2, stride) * stride
    phases = space_to_depth(pad_to(x, height * stride, width * stride, margin), stride)
    offsets = [divmod(margin - size // 2 + tap, stride) for tap in range(size)]
    taps = []
    for (top, row_phase), (left, column_phase) in itertools.product(offsets, repeat=2):
        first = (row_phase * stride + column_phase) * inputs
        taps.append(phases[:, top : top + height, left : left + width, first : first + inputs])
    return pointwise(jnp.concatenate(taps, axis=-1), kernel.reshape(-1, outputs))
