"""Max pooling and unpooling."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, UInt8

from drjax.ops.layout import Maps, ceil_div
from drjax.ops.lowering import use_cpu_rewrites

Positions = UInt8[Array, "batch height width channels"]


def max_pool(x: Maps, size: int = 2) -> Maps:
    """Halves the map with 2x2 windows (rounding down) or padded 3x3 windows (rounding up).

    A window's gradient goes to its first maximum in reading order.
    """
    if use_cpu_rewrites():
        return _max_pool(x, size, x.shape[1:3])
    # Flax's function, on a padded map, is the form that converts to ONNX.
    return nn.max_pool(_padded(x, size), window_shape=(size, size), strides=(2, 2))


def max_positions(x: Maps, size: int = 2) -> Positions:
    """Finds where in each of `max_pool`'s windows the first maximum lies, in reading order."""
    taps = _window_taps(lax.stop_gradient(x), size)
    highest = functools.reduce(jnp.maximum, taps)
    positions = jnp.full(highest.shape, len(taps) - 1, jnp.uint8)
    for index in reversed(range(len(taps) - 1)):
        positions = jnp.where(taps[index] == highest, jnp.uint8(index), positions)
    return positions


def max_unpool(x: Maps, positions: Positions) -> Maps:
    """Doubles the map, with each value at its position of a 2x2 window and zeros elsewhere."""
    batch, height, width, channels = x.shape
    window = jnp.arange(4, dtype=jnp.uint8).reshape(2, 1, 2, 1)
    spread = jnp.where(positions[:, :, None, :, None] == window, x[:, :, None, :, None], 0)
    return spread.reshape(batch, 2 * height, 2 * width, channels)


def _padded(x: Maps, size: int) -> Maps:
    # Padding by nothing would still keep a second copy for the gradient.
    if size == 2:
        return x
    return jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)), constant_values=-jnp.inf)


def _window_taps(x: Maps, size: int) -> list[Maps]:
    x = _padded(x, size)
    height, width = (side - size + 1 for side in x.shape[1:3])
    return [
        x[:, row : row + height : 2, column : column + width : 2]
        for row in range(size)
        for column in range(size)
    ]


@functools.partial(jax.custom_vjp, nondiff_argnums=(1, 2))
def _max_pool(x: Maps, size: int, shape: tuple[int, ...]) -> Maps:
    return functools.reduce(jnp.maximum, _window_taps(x, size))


def _forward(x: Maps, size: int, shape: tuple[int, ...]) -> tuple[Maps, Positions]:
    return _max_pool(x, size, shape), max_positions(x, size)


def _backward(
    size: int, shape: tuple[int, ...], positions: Positions, cotangent: Maps
) -> tuple[Maps]:
    height, width = shape
    if size == 2:
        padding = (0, 0), (0, height % 2), (0, width % 2), (0, 0)
        return (jnp.pad(max_unpool(cotangent, positions), padding),)
    # An even row lies in one window, as its middle. An odd row ends that one and opens the next.
    rows, columns = ceil_div(height, 2), ceil_div(width, 2)
    one_more = (0, 0), (0, 1), (0, 1), (0, 0)
    cotangent, positions = jnp.pad(cotangent, one_more), jnp.pad(positions, one_more)
    row_taps = jnp.array([[1, 2], [9, 0]], jnp.uint8)  # By window and parity; 9 matches nothing.
    gradient = jnp.zeros((), cotangent.dtype)
    for down in range(2):
        for right in range(2):
            window = jnp.s_[:, down : down + rows, None, right : right + columns, None]
            taps = 3 * row_taps[down].reshape(2, 1, 1, 1) + row_taps[right].reshape(2, 1)
            gradient += jnp.where(positions[window] == taps, cotangent[window], 0)
    return (gradient.reshape(-1, 2 * rows, 2 * columns, gradient.shape[-1])[:, :height, :width],)


_max_pool.defvjp(_forward, _backward)
