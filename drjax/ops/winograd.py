"""3x3 convolution by Winograd's F(4x4, 3x3), after Lavin and Gray (2016).

Each 4x4 tile of output costs 36 products where the direct form needs 144. The map is worked
through in strips, so that the transformed tiles are used while they are still in cache.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from drjax.ops.layout import Maps, ceil_div, pad_to
from drjax.ops.lowering import is_split

Kernel = Float[Array, "3 3 inputs outputs"]

TILE = 4
WINDOW = TILE + 2
POINTS = WINDOW * WINDOW
_STRIP_BYTES = 4 << 20

# The transforms for the interpolation points 0, 1, -1, 2, -2 and infinity.
_INPUT = (
    (4, 0, -5, 0, 1, 0),
    (0, -4, -4, 1, 1, 0),
    (0, 4, -4, -1, 1, 0),
    (0, -2, -1, 2, 1, 0),
    (0, 2, -1, -2, 1, 0),
    (0, 4, 0, -5, 0, 1),
)
_KERNEL_1D = (
    np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
)
_OUTPUT_1D = np.array(
    [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]
)
_KERNEL = np.kron(_KERNEL_1D, _KERNEL_1D).astype(np.float32)
_OUTPUT = np.kron(_OUTPUT_1D, _OUTPUT_1D).astype(np.float32)


class _Strips(NamedTuple):
    """A strip is `rows` by `columns` tiles of each of `images` maps; a map has `per_image`."""

    images: int
    rows: int
    columns: int
    per_image: int


def _plan_strips(shape: tuple[int, ...], outputs: int) -> _Strips:
    batch, height, width, inputs = shape
    rows, columns = ceil_div(height, TILE), ceil_div(width, TILE)
    # Wide layers need long strips, or reading the kernel again outweighs the cache's gain.
    tiles = max(_STRIP_BYTES // (4 * POINTS * max(inputs, outputs)), min(inputs, outputs))
    per_image = ceil_div(rows, max(1, tiles // columns))
    if is_split(batch):
        return _Strips(batch, ceil_div(rows, per_image), columns, per_image)
    most_images = max(1, 3 * tiles // (2 * rows * columns))
    images = max(count for count in range(1, most_images + 1) if batch % count == 0)
    return _Strips(images, ceil_div(rows, per_image), columns, per_image)


def _transform_axis(x: Array, axis: int) -> Array:
    """Applies the input transform to each window along `axis`, on a new leading axis."""
    span = x.shape[axis] - WINDOW + 1
    taps = [lax.slice_in_dim(x, tap, tap + span, TILE, axis) for tap in range(WINDOW)]
    terms = [[c * tap for c, tap in zip(row, taps, strict=True) if c] for row in _INPUT]
    return jnp.stack([functools.reduce(jnp.add, row) for row in terms])


def _mix(matrix: np.ndarray, x: Array) -> Array:
    """Multiplies `matrix` by `x`, whose leading axes are flattened to match it."""
    return matrix @ x.reshape(matrix.shape[1], -1)


def _convolve(
    x: Maps, kernel: Kernel, paired: Maps | None = None, *, kept: bool = False
) -> tuple[Maps, Kernel | None]:
    """Convolves, and given `paired` also finds the kernel's gradient of the dot product with it."""
    batch, height, width, inputs = x.shape
    outputs = kernel.shape[3]
    images, rows, columns, per_image = _plan_strips(x.shape, outputs)
    full_size = per_image * rows * TILE, columns * TILE
    strip_shape = (images, rows * TILE, columns * TILE, outputs)
    x = pad_to(x, *full_size, margin=1)
    if paired is not None:
        paired = pad_to(paired, *full_size)
    weights = _mix(_KERNEL, kernel).reshape(POINTS, inputs, outputs)
    # No later strip reads the rows that one writes, so the result can overwrite the input.
    # One that is `kept` for a backward pass would then be stored both with and without its margin.
    in_place = inputs == outputs and not kept

    def strip(index: Array | int, carry: tuple[Maps, Array | None]) -> tuple[Maps, Array | None]:
        y, total = carry
        corner = (index // per_image * images, index % per_image * rows * TILE, 0, 0)
        window_shape = (images, rows * TILE + 2, *x.shape[2:])
        window = lax.dynamic_slice(y if in_place else x, corner, window_shape)
        points = _transform_axis(_transform_axis(window, 2), 2).reshape(POINTS, -1, inputs)
        tiles = _mix(_OUTPUT, points @ weights).reshape(TILE, TILE, images, rows, columns, outputs)
        if paired is not None and total is not None:
            other = lax.dynamic_slice(paired, corner, strip_shape)
            other = other.reshape(images, rows, TILE, columns, TILE, outputs)
            other = _mix(_OUTPUT.T, other.transpose(2, 4, 5, 0, 1, 3))
            total = total + other.reshape(POINTS, outputs, -1) @ points
        result = tiles.transpose(2, 3, 0, 4, 1, 5).reshape(strip_shape)
        return lax.dynamic_update_slice(y, result, corner), total

    # Buffers of zeros depend on nothing, so XLA would allocate every layer's at the start.
    y = x if in_place else jnp.full((batch, *full_size, outputs), x[0, 1, 1, 0])
    total = None if paired is None else jnp.zeros((POINTS, outputs, inputs), x.dtype)
    count = batch // images * per_image
    y, total = strip(0, (y, total)) if count == 1 else lax.fori_loop(0, count, strip, (y, total))
    y = y[:, :height, :width]
    if total is None:
        return y, None
    return y, _mix(_KERNEL.T, total).reshape(3, 3, outputs, inputs).swapaxes(2, 3)


def _adjoint(kernel: Kernel) -> Kernel:
    return kernel[::-1, ::-1].swapaxes(2, 3)


@jax.custom_vjp
def winograd_conv(x: Maps, kernel: Kernel) -> Maps:
    """Convolves by 3x3 at stride 1, zero-padded to keep the size."""
    return _convolve(x, kernel)[0]


def _forward(x: Maps, kernel: Kernel) -> tuple[Maps, tuple[Maps, Kernel]]:
    return _convolve(x, kernel, kept=True)[0], (x, kernel)


def _backward(saved: tuple[Maps, Kernel], cotangent: Maps) -> tuple[Maps, Kernel]:
    # <cotangent, conv(x, k)> = <x, conv(cotangent, adjoint(k))>, so one pass over the
    # cotangent's tiles gives both gradients, and no transform is kept from the forward pass.
    x, kernel = saved
    x_gradient, adjoint_gradient = _convolve(cotangent, _adjoint(kernel), paired=x)
    assert adjoint_gradient is not None
    return x_gradient, _adjoint(adjoint_gradient)


winograd_conv.defvjp(_forward, _backward)
