"""Areas under the precision-recall curve, from histograms that add up over photos."""

from collections.abc import Callable
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Int32, Int64

from drjax.metrics.tally import tally
from drjax.metrics.undefined import Score, ratio

# Many at once, as the bootstrap draws them. An area is NaN where it is undefined.
Histograms = Int64[np.ndarray, "n 2 bins"]
Areas = Float[np.ndarray, " n"]

# aupr11's thresholds from 0.1 to 0.9. The even tenths are also 8-bit and 16-bit levels (51 / 255),
# which a multiplication by 1 / 255 can leave one float too high; that is still not "above".
_TENTHS = (np.arange(1, 10) / 10).astype(np.float32)
_TENTHS[1::2] = np.nextafter(_TENTHS[1::2], np.float32(1))

CURVE_THRESHOLDS = (1e-4, 1e-3, *(step / 100 for step in range(1, 100)), 0.999, 0.9999)

_EVEN_STEPS = 1 << 18
_DROPPED_BITS = 13  # float32 has 23, so 1,024 steps an octave are left.
_HALF = int(np.float32(0.5).view(np.int32)) >> _DROPPED_BITS
_CLOSEST_TO_ONE = np.float32(2**-25)  # Below 1 - p for every float32 p under 1.
_LOG_STEPS = 2 * _HALF - (int(_CLOSEST_TO_ONE.view(np.int32)) >> _DROPPED_BITS)
BINS = _LOG_STEPS + _EVEN_STEPS + len(_TENTHS) + 1


@jax.jit
def score_histogram(
    probabilities: Float[Array, "*pixels"],
    truth: Bool[Array, "*pixels"],
    valid: Bool[Array, "*#pixels"] | None = None,
) -> Int32[Array, "2 bins"]:
    """Bins one class's probabilities: row 0 for pixels outside the truth, row 1 for inside.

    Bins narrow toward 0 and 1, where a network's outputs crowd, and no two 16-bit levels share
    one. Values are clipped to [0, 1], and NaN counts as 0.
    """
    return tally(truth.astype(bool), probabilities, valid, _bin_of, (2, BINS))


def average_precision(histogram: Int[ArrayLike, "2 bins"]) -> Score:
    """Sums precision times the step in recall, as scikit-learn does; None without truth.

    >>> scores, truth = jnp.array([0.1, 0.4, 0.35, 0.8]), jnp.array([False, False, True, True])
    >>> round(average_precision(score_histogram(scores, truth)), 4)
    0.8333
    """
    return _single(average_precisions, histogram)


def average_precisions(histograms: Histograms) -> Areas:
    negatives, positives = histograms[..., ::-1].swapaxes(0, 1)
    steps = np.flatnonzero(positives.any(0))
    found, false_alarms = positives[:, steps], np.cumsum(negatives, 1)[:, steps]
    hits = np.cumsum(found, 1)
    precision = hits / np.maximum(hits + false_alarms, 1)
    return _per_true_pixel((precision * found).sum(1), found.sum(1))


def aupr11(histogram: Int[ArrayLike, "2 bins"]) -> Score:
    """Returns the trapezoid area over thresholds 0, 0.1, ..., 1, as in IDRiD papers.

    A pixel is called if it is strictly above the threshold, except that 0 calls every pixel.
    Precision is 1 where nothing is called. The histogram may be merged at `coarse_edges`.

    It is None without truth, and for a blank or hard mask: scores that fall in at most two tenths.
    The line to the point where nothing is called would give even a blank mask an area of a half.
    """
    return _single(aupr11s, histogram)


def aupr11s(histograms: Histograms) -> Areas:
    firsts = _first_bin_of_tenths()
    firsts = firsts if histograms.shape[2] == BINS else np.searchsorted(coarse_edges(), firsts)
    by_tenth = np.add.reduceat(histograms, firsts, axis=2)[..., ::-1]
    false_alarms, hits = np.pad(by_tenth, ((0, 0), (0, 0), (1, 0))).cumsum(2).swapaxes(0, 1)
    called = hits + false_alarms
    precision = np.where(called > 0, hits / np.maximum(called, 1), 1)
    has_curve = by_tenth.any(1).sum(1) > 2
    return np.where(has_curve, _per_true_pixel(np.trapezoid(precision, hits), hits[:, -1]), np.nan)


def _per_true_pixel(areas: Areas, true_pixels: Int64[np.ndarray, " n"]) -> Areas:
    return areas / np.where(true_pixels > 0, true_pixels, np.nan)


def _single(areas_of: Callable[[Histograms], Areas], histogram: Int[ArrayLike, "2 bins"]) -> Score:
    (area,) = areas_of(np.asarray(histogram, np.int64)[None])
    return None if np.isnan(area) else float(area)


def precision_recall_curve(histogram: Int[ArrayLike, "2 bins"]) -> dict[str, list[Score]]:
    """Returns precision and recall of the pixels above each of the rising `CURVE_THRESHOLDS`."""
    counts = np.asarray(histogram, np.int64)
    between = np.add.reduceat(counts, _first_bins_above_thresholds(), axis=1)
    false_alarms, hits = np.cumsum(between[:, ::-1], axis=1)[:, ::-1]
    return {
        "thresholds": list(CURVE_THRESHOLDS),
        "precision": list(map(ratio, hits, hits + false_alarms, strict=True)),
        "recall": [ratio(count, counts[1].sum()) for count in hits],
    }


@cache
def _first_bins_above_thresholds() -> Int64[np.ndarray, " thresholds"]:
    return np.asarray(jax.jit(_bin_of)(np.array(CURVE_THRESHOLDS, np.float32)), np.int64) + 1


@cache
def coarse_edges() -> Int64[np.ndarray, " edges"]:
    """Returns where to merge bins, 0.05 apart in log-odds, to keep a histogram for each photo."""
    probabilities = 1 / (1 + np.exp(-np.arange(-8, 14, 0.05)))
    return np.union1d(jax.jit(_bin_of)(probabilities), _first_bin_of_tenths())


def _bin_of(probabilities: Float[Array, " n"]) -> Int32[Array, " n"]:
    """Adds up rising step functions, so that a bin has an edge wherever one of them has."""
    p = probabilities.astype(jnp.float32)
    p = jnp.where(p > 0, jnp.minimum(p, 1), 0)
    # A float's leading bits are a logarithm that is exactly monotone on every platform.
    to_nearer_end = jnp.where(p < 0.5, p, jnp.maximum(1 - p, _CLOSEST_TO_ONE))
    logarithm = lax.bitcast_convert_type(to_nearer_end, jnp.int32) >> _DROPPED_BITS
    index = jnp.where(p < 0.5, logarithm, 2 * _HALF - logarithm)
    index += (p * _EVEN_STEPS).astype(jnp.int32)
    for tenth in _TENTHS:
        index += p > tenth
    return index


@cache
def _first_bin_of_tenths() -> Int64[np.ndarray, " 10"]:
    last_bins = np.asarray(jax.jit(_bin_of)(_TENTHS), np.int64)
    return np.concatenate([[0], last_bins + 1])
