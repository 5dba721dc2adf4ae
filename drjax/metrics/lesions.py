"""Lesion-level scores: true lesions found against false detections (FROC), on the host."""

from typing import NamedTuple

import numpy as np
from jaxtyping import ArrayLike, Bool, Float, Float32, Int, Int64
from scipy.special import expit

from drjax.metrics.undefined import Score, ratio
from drjax.ops.regions import Levels, label_pixels, region_events

# Falling from 1 in steps of 0.01 in log-odds, since a network's useful thresholds can lie near
# either end. Near 1 they are every float32.
FROC_THRESHOLDS = np.unique(expit(np.arange(-1400, 1800) / 100).astype(np.float32))[::-1]
# One region that floods the photo touches every lesion, and by overlap alone it is not even false.
FLOOD_SHARE = 0.1
FLOOD_FALSE_DETECTIONS = 100
# Low thresholds mark many pixels, which is slow, so a sweep goes lower only while it has to.
_SWEEP_ENDS = (1e-3, 3e-4, 1e-4, 1e-5, 0)


class LesionCounts(NamedTuple):
    """Counts of 8-connected regions."""

    lesions: int
    found: int
    false: int


def lesion_counts(
    predicted: Bool[ArrayLike, "height width"],
    truth: Bool[ArrayLike, "height width"],
    *,
    min_overlap: float = 0.0,
) -> LesionCounts:
    """Counts true lesions, those found, and predicted regions that overlap no found lesion.

    A lesion is found if the prediction covers at least `min_overlap` of its area, and at least one
    pixel.

    >>> lesion_counts(np.array([[1, 0, 0, 0, 0, 1]]), np.array([[1, 1, 0, 1, 0, 0]]))
    LesionCounts(lesions=2, found=1, false=1)
    """
    check_min_overlap(min_overlap)
    marked, true = np.asarray(predicted, bool), np.asarray(truth, bool)
    _check_shapes(marked, true)
    lesions = _Lesions(marked, true, min_overlap)
    positions = np.flatnonzero(marked)
    detections, detection_of = label_pixels(positions, true.shape[1])
    hits = lesions.positions[lesions.pixel_levels > 0]
    true_detections = len(np.unique(detection_of[np.searchsorted(positions, hits)]))
    found = int(np.count_nonzero(lesions.levels))
    return LesionCounts(len(lesions.levels), found, detections - true_detections)


def froc_counts(
    probabilities: Float[ArrayLike, "height width"],
    truth: Bool[ArrayLike, "height width"],
    valid: Bool[ArrayLike, "height width"] | None = None,
    *,
    min_overlap: float = 0.0,
) -> Int64[np.ndarray, "thresholds 3"]:
    """Returns `lesion_counts` above each of the falling `FROC_THRESHOLDS`, to sum over photos.

    Lowering the threshold never takes a false detection back, though regions may merge. Once false
    pixels cover more than `FLOOD_SHARE` of the valid ones, the photo finds no further lesion and
    has at least `FLOOD_FALSE_DETECTIONS`. Under 0.001, a photo with that many is swept no further.
    """
    check_min_overlap(min_overlap)
    scores, true = np.asarray(probabilities, np.float32), np.asarray(truth, bool)
    _check_shapes(scores, true)
    counted = np.ones(true.shape, bool) if valid is None else np.asarray(valid, bool)
    if (pixels := np.count_nonzero(counted)) < scores.size:
        scores, true = np.where(counted, scores, 0), true & counted
    lesions = _Lesions(scores, true, min_overlap)
    for end in _SWEEP_ENDS:
        counts = _sweep(scores, lesions, end, most_false_pixels=int(FLOOD_SHARE * pixels))
        if counts[-1, 2] >= FLOOD_FALSE_DETECTIONS:
            break
    return counts


def sensitivity_at(
    counts: Int[ArrayLike, "thresholds 3"], photos: int, false_per_photo: float
) -> Score:
    """Reads the sensitivity where the curve crosses `false_per_photo`; None without lesions.

    `counts` is the sum of `froc_counts` over the photos. The curve starts at the origin, runs
    straight from each threshold's point to the next, and stays level after the last.

    >>> sensitivity_at([[10, 2, 0], [10, 4, 0], [10, 8, 4]], photos=1, false_per_photo=1)
    0.5
    """
    lesions, found, false = np.pad(counts, ((1, 0), (0, 0))).T
    budget = false_per_photo * photos
    last_within = np.searchsorted(false, budget, side="right") - 1
    crossing = slice(last_within, last_within + 2)
    return ratio(np.interp(budget, false[crossing], found[crossing]), lesions[-1])


def check_min_overlap(min_overlap: float) -> None:
    """Refuses a percentage, under which no lesion would ever be found."""
    if not 0 <= min_overlap <= 1:
        raise ValueError(f"min_overlap is a share from 0 to 1, not {min_overlap}.")


class _Lesions:
    """A photo's true lesions, with the thresholds under which each is found.

    Attributes:
        levels: for each lesion, the score that enough of its pixels reach.
        positions: the lesions' pixels, as ascending indices into the flat photo.
        pixel_levels: for each of those, the level under which it is marked and its lesion found.
    """

    def __init__(
        self,
        scores: Float32[np.ndarray, "height width"] | Bool[np.ndarray, "height width"],
        truth: Bool[np.ndarray, "height width"],
        min_overlap: float,
    ) -> None:
        self.positions = np.flatnonzero(truth)
        count, lesion_of = label_pixels(self.positions, truth.shape[1])
        values = scores.ravel()[self.positions].astype(np.float32)
        areas = np.bincount(lesion_of, minlength=count)
        # Without a least overlap, any pixel finds its lesion, and they need no sorting.
        is_enough = np.ones(len(values), bool)
        if min_overlap:
            best_first = np.lexsort((-values, lesion_of))
            covered = np.arange(1, len(values) + 1) - np.repeat(np.cumsum(areas) - areas, areas)
            is_enough[best_first] = covered / np.repeat(areas, areas) >= min_overlap
        self.levels = np.zeros(count, np.float32)
        np.maximum.at(self.levels, lesion_of[is_enough], values[is_enough])
        self.pixel_levels = np.minimum(values, self.levels[lesion_of])


def _sweep(
    scores: Float32[np.ndarray, "height width"],
    lesions: _Lesions,
    end: float,
    most_false_pixels: int,
) -> Int64[np.ndarray, "thresholds 3"]:
    """Returns counts that are exact down to the threshold `end`, and stay level under it."""
    lowest = FROC_THRESHOLDS[end <= FROC_THRESHOLDS][-1]
    is_marked, flat = (scores > lowest).ravel(), scores.ravel()
    is_flooded = np.zeros(len(FROC_THRESHOLDS), bool)
    marked_truth = np.count_nonzero(is_marked[lesions.positions])
    if np.count_nonzero(is_marked) - marked_truth > most_false_pixels:
        is_marked[lesions.positions] = False
        flood = np.partition(flat[is_marked], -1 - most_false_pixels)[-1 - most_false_pixels]
        is_flooded = flood > FROC_THRESHOLDS
        lowest = FROC_THRESHOLDS[~is_flooded].min(initial=np.inf)
        is_marked = flat > lowest

    positions = np.flatnonzero(is_marked)
    is_hit = lesions.pixel_levels > lowest
    hits = np.searchsorted(positions, lesions.positions[is_hit])
    peaks, merges = region_events(
        positions, flat[positions], scores.shape[1], hits, lesions.pixel_levels[is_hit]
    )
    found = _count_above(lesions.levels[lesions.levels > lowest])
    false = np.where(is_flooded, FLOOD_FALSE_DETECTIONS, _count_above(peaks) - _count_above(merges))
    counts = np.stack([np.full_like(found, len(lesions.levels)), found, false], axis=1)
    return np.maximum.accumulate(counts)


def _count_above(levels: Levels) -> Int64[np.ndarray, " thresholds"]:
    return len(levels) - np.searchsorted(np.sort(levels), FROC_THRESHOLDS, side="right")


def _check_shapes(predicted: np.ndarray, truth: np.ndarray) -> None:
    if truth.ndim != 2 or truth.shape != predicted.shape:
        raise ValueError(f"Need two 2-D arrays of one size: {predicted.shape}, {truth.shape}.")
