"""Transposed convolution of stride 2.

Each input pixel, or each 2x2 window for a 4x4 kernel, makes a 2x2 block of the output. The 4x4
kernel is thus a 2x2 convolution, for which Winograd's F(2x2, 2x2) needs 9 products in place of 16.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from drjax.ops.conv import LAYOUT, Kernel, pointwise
from drjax.ops.layout import Maps, ceil_div, depth_to_space, pad_to
from drjax.ops.lowering import is_split, use_cpu_rewrites

PerPixel = Callable[[Array], Array]

_STRIP_BYTES = 4 << 20
_KERNEL_1D = np.array([[1, 0], [1, 1], [0, 1]], np.float32)


def conv_transpose(x: Maps, kernel: Kernel, then: PerPixel = lambda y: y) -> Maps:
    """Doubles height and width, as `lax.conv_transpose` does with stride 2 and `SAME` padding.

    The kernel is 2x2 or 4x4. `then` is applied to the result, and must treat each pixel on its own.
    On CPU it sees a strip at a time, so if it narrows the channels the wide map is never stored.
    """
    size, _, inputs, outputs = kernel.shape
    kernel = kernel.astype(x.dtype)
    if not use_cpu_rewrites():
        return then(lax.conv_transpose(x, kernel, (2, 2), "SAME", dimension_numbers=LAYOUT))
    # Row p of a block takes the kernel's rows 2t + 1 - p, and likewise its columns.
    taps = size // 2
    phases = kernel.reshape(taps, 2, taps, 2, inputs, outputs)[:, ::-1, :, ::-1]
    phases = phases.transpose(0, 2, 4, 1, 3, 5).reshape(taps * taps, -1)
    if size == 2:
        return then(depth_to_space(pointwise(x, phases.reshape(inputs, -1)), 2))
    weights = np.kron(_KERNEL_1D, _KERNEL_1D).astype(x.dtype) @ phases
    blocks = functools.partial(_blocks, weights.reshape(9, inputs, -1), then)
    y = _in_strips(blocks, x, widest=4 * max(inputs, outputs))
    return y[:, 1 : 2 * x.shape[1] + 1, 1 : 2 * x.shape[2] + 1]


def _in_strips(blocks: Callable[[Maps], Maps], x: Maps, widest: int) -> Maps:
    """Pads to even sides, and maps over strips that share two rows and fit in cache."""
    batch, height, width, _ = x.shape
    count = ceil_div(height + 1, max(2, _STRIP_BYTES // (4 * widest * width)))
    count = 1 if is_split(batch) else count
    rows, columns = 2 * ceil_div(height + 1, 2 * count), 2 * ceil_div(width + 1, 2)
    if count == 1:
        return blocks(pad_to(x, rows, columns, margin=1))
    x = pad_to(x, (count + 1) * rows - 2, columns, margin=1)
    x = x.reshape(batch, count + 1, rows, *x.shape[2:])
    strips = jnp.concatenate([x[:, :-1], x[:, 1:, :2]], axis=2)
    # For the gradient, computing a strip again is faster than reading it back from memory.
    y = lax.map(jax.checkpoint(blocks), strips.reshape(batch * count, 1, *strips.shape[2:]))
    return y.reshape(batch, -1, *y.shape[3:])


def _blocks(weights: Float[Array, "9 inputs phases"], then: PerPixel, x: Maps) -> Maps:
    points = _transform_axis(_transform_axis(x, 2), 2)
    batch, rows, columns, inputs = points.shape[2:]
    products = (points.reshape(9, -1, inputs) @ weights).reshape(3, 3, -1, weights.shape[2] // 4)
    y = then(products[:2, :2] + products[:2, 1:] + products[1:, :2] + products[1:, 1:])
    y = y.reshape(2, 2, batch, rows, columns, 2, -1).transpose(2, 3, 0, 5, 4, 1, 6)
    return y.reshape(batch, 4 * rows, 4 * columns, -1)


def _transform_axis(x: Array, axis: int) -> Array:
    """Applies the input transform to each window along `axis`, on a new leading axis."""
    even, odd = jnp.unstack(x.reshape(*x.shape[:axis], -1, 2, *x.shape[axis + 1 :]), axis=axis + 1)
    take = functools.partial(lax.slice_in_dim, axis=axis)
    middle = take(odd, 0, -1)
    return jnp.stack([take(even, 0, -1) - middle, middle, take(even, 1, None) - middle])
