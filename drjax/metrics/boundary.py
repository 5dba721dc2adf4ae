"""The boundary F1 (BF) score of Csurka, Larlus and Perronnin, 2013."""

import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Int, Int32

from drjax.metrics import bitmaps
from drjax.metrics.undefined import Score

DIAGONAL_SHARE = 0.0075


@partial(jax.jit, static_argnames="tolerance")
def boundary_counts(
    predicted: Bool[Array, "height width"],
    truth: Bool[Array, "height width"],
    *,
    tolerance: float | None = None,
) -> Int32[Array, "2 2"]:
    """Counts [matched, all] boundary pixels of the prediction (row 0) and the truth (row 1).

    A boundary pixel matches if the other boundary is closer than `tolerance` pixels in Euclidean
    distance; by default that is 0.75% of the image's diagonal.

    >>> truth = jnp.zeros((8, 8), bool).at[2:5, 2:5].set(True)
    >>> boundary_counts(jnp.roll(truth, 1, axis=1), truth, tolerance=1.0).tolist()
    [[4, 8], [4, 8]]
    """
    if predicted.ndim != 2 or predicted.shape != truth.shape:
        raise ValueError(f"Need two 2-D masks of one size: {predicted.shape}, {truth.shape}.")
    squared_radius = _squared_radius(truth.shape, tolerance)
    return _match(bitmaps.pack(predicted), bitmaps.pack(truth), squared_radius)


def bf_score(counts: Int[ArrayLike, "2 2"]) -> Score:
    """Returns the F-measure of the two match rates in `boundary_counts`.

    It is 0 if one mask is empty, and None if both are.
    """
    matched, lengths = np.asarray(counts).T
    if not matched.any():
        return 0.0 if lengths.any() else None
    precision, recall = matched / lengths
    return float(2 * precision * recall / (precision + recall))


def bf_of_masks(
    predicted: Bool[np.ndarray, "height width"], truth: Bool[np.ndarray, "height width"]
) -> Score:
    """Computes `bf_score` of masks on the host, without a compilation for each size."""
    packed = bitmaps.pack_on_host(predicted), bitmaps.pack_on_host(truth)
    if not all(bitmap.any() for bitmap in packed):
        return bf_score(np.array([[0, bitmap.any()] for bitmap in packed]))
    return bf_score(_match(*packed, _squared_radius(truth.shape, None)))


def _squared_radius(shape: tuple[int, ...], tolerance: float | None) -> np.int32:
    """Returns the largest whole squared distance that is closer than the tolerance."""
    diagonal = math.hypot(*shape)
    if tolerance is None:
        tolerance = DIAGONAL_SHARE * diagonal
    if not tolerance > 0:
        raise ValueError(f"tolerance must be positive, not {tolerance}.")
    squared = math.floor(min(tolerance, diagonal) ** 2)
    return np.int32(squared if math.sqrt(squared) < tolerance else squared - 1)


@jax.jit
def _match(
    predicted: bitmaps.Bitmap, truth: bitmaps.Bitmap, squared_radius: Int32[Array, ""]
) -> Int32[Array, "2 2"]:
    outlines = bitmaps.outline(predicted), bitmaps.outline(truth)
    counts = [
        [bitmaps.area(own & bitmaps.dilate(other, squared_radius)), bitmaps.area(own)]
        for own, other in (outlines, outlines[::-1])
    ]
    return jnp.array(counts)
