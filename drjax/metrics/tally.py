"""A two-way histogram of pixels that stays fast on CPU."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int32, Shaped

# Indexing a strip at a time keeps the indices in cache: several times faster than one scatter.
_STRIP = 1 << 16


def tally(
    truth: Shaped[Array, "*pixels"],
    values: Shaped[Array, "*pixels"],
    valid: Bool[Array, "*#pixels"] | None,
    column_of: Callable[[Array], Int32[Array, " strip"]],
    shape: tuple[int, int],
) -> Int32[Array, "rows columns"]:
    """Counts the valid pixels at [truth, column_of(value)]; those outside `shape` are left out."""
    if truth.shape != values.shape:
        raise ValueError(f"The prediction is {values.shape} but the truth is {truth.shape}.")
    rows, columns = shape
    counted = jnp.broadcast_to(True if valid is None else valid.astype(bool), truth.shape)
    pixels = [array.ravel() for array in (truth, values, counted)]
    left_out = rows * columns

    def add(counts: Array, start: int | Array, size: int) -> Array:
        row, value, keep = (lax.dynamic_slice_in_dim(array, start, size) for array in pixels)
        row, column = row.astype(jnp.int32), column_of(value)
        keep &= (row >= 0) & (row < rows) & (column >= 0) & (column < columns)
        cell = jnp.where(keep, row * columns + column, left_out)
        return counts.at[cell].add(1, mode="promise_in_bounds")

    strips, rest = divmod(truth.size, _STRIP)
    counts = add(jnp.zeros(left_out + 1, jnp.int32), strips * _STRIP, rest)
    if strips:
        counts = lax.fori_loop(0, strips, lambda i, total: add(total, i * _STRIP, _STRIP), counts)
    return counts[:left_out].reshape(shape)
