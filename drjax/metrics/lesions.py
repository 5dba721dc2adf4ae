"""Lesion-level scores: true lesions found against false detections (FROC), on the host."""

from bisect import bisect_left
from typing import NamedTuple

import numpy as np
from jaxtyping import ArrayLike, Bool, Float, Int, Int64

from drjax.metrics.components import label_pixels
from drjax.metrics.undefined import Score, ratio

FROC_THRESHOLDS = (
    *(0.999999, 0.99999, 0.9999, 0.999, 0.995, 0.99, 0.98, 0.97),
    *(step / 20 for step in range(19, 0, -1)),
    *(0.03, 0.02, 0.01, 0.005, 0.001),
)
# One region that floods the photo touches every lesion, and by overlap alone it is not even false.
FLOOD_SHARE = 0.1
FLOOD_FALSE_DETECTIONS = 100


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
    """True lesions, those found, and the predicted regions that overlap no found lesion.

    A lesion is found if the prediction covers at least `min_overlap` of its area, and at least one
    pixel.

    >>> lesion_counts(np.array([[1, 0, 0, 0, 0, 1]]), np.array([[1, 1, 0, 1, 0, 0]]))
    LesionCounts(lesions=2, found=1, false=1)
    """
    return _Lesions(truth, np.shape(predicted), min_overlap).match(np.flatnonzero(predicted))


def froc_counts(
    probabilities: Float[ArrayLike, "height width"],
    truth: Bool[ArrayLike, "height width"],
    valid: Bool[ArrayLike, "height width"] | None = None,
    *,
    min_overlap: float = 0.0,
) -> Int64[np.ndarray, "thresholds 3"]:
    """`lesion_counts` of the pixels above each of the falling `FROC_THRESHOLDS`; sum over photos.

    Lowering the threshold never takes a false detection back, though regions may merge. Once false
    pixels cover more than `FLOOD_SHARE` of the valid ones, the photo finds no further lesion and
    has at least `FLOOD_FALSE_DETECTIONS`.
    """
    scores, true = np.asarray(probabilities, np.float32), np.asarray(truth, bool)
    counted = np.ones(true.shape, bool) if valid is None else np.asarray(valid, bool)
    lesions = _Lesions(true & counted, scores.shape, min_overlap)
    healthy, flood_area = counted & ~true, FLOOD_SHARE * np.count_nonzero(counted)
    first_flood = bisect_left(
        FROC_THRESHOLDS,
        True,
        key=lambda threshold: bool(np.count_nonzero((scores > threshold) & healthy) > flood_area),
    )
    counts = np.tile(np.array([lesions.count, 0, 0], np.int64), (len(FROC_THRESHOLDS), 1))
    counts[first_flood:, 2] = FLOOD_FALSE_DETECTIONS
    if first_flood:
        positions = np.flatnonzero((scores > FROC_THRESHOLDS[first_flood - 1]) & counted)
        values = scores.ravel()[positions]
        for index in reversed(range(first_flood)):
            above = values > FROC_THRESHOLDS[index]
            positions, values = positions[above], values[above]
            counts[index] = lesions.match(positions)
    return np.maximum.accumulate(counts)


def sensitivity_at(
    counts: Int[ArrayLike, "thresholds 3"], photos: int, false_per_photo: float
) -> Score:
    """The best sensitivity that a threshold reaches within the budget; None without lesions.

    `counts` is the sum of `froc_counts` over the photos. Nothing is interpolated.
    """
    lesions, found, false = np.asarray(counts).T
    return ratio(found[false <= false_per_photo * photos].max(initial=0), lesions[0])


def check_min_overlap(min_overlap: float) -> None:
    """Refuses a percentage, under which no lesion would ever be found."""
    if not 0 <= min_overlap <= 1:
        raise ValueError(f"min_overlap is a share from 0 to 1, not {min_overlap}.")


class _Lesions:
    """A photo's true lesions, labelled once to be matched with many predictions."""

    def __init__(
        self,
        truth: Bool[ArrayLike, "height width"],
        predicted_shape: tuple[int, ...],
        min_overlap: float,
    ) -> None:
        check_min_overlap(min_overlap)
        mask = np.asarray(truth, bool)
        if mask.ndim != 2 or mask.shape != predicted_shape:
            raise ValueError(f"Need two 2-D arrays of one size: {predicted_shape}, {mask.shape}.")
        self._width, self._min_overlap = mask.shape[1], min_overlap
        self._is_lesion = mask.ravel()
        positions = np.flatnonzero(mask)
        self.count, labels = label_pixels(positions, self._width)
        self._areas = np.bincount(labels)
        self._lesion_at = np.zeros(mask.size, np.int32)
        self._lesion_at[positions] = labels

    def match(self, positions: Int[np.ndarray, " pixels"]) -> LesionCounts:
        detections, detection_of = label_pixels(positions, self._width)
        inside = self._is_lesion[positions]
        lesion_of = self._lesion_at[positions[inside]]
        covered = np.bincount(lesion_of, minlength=self.count)
        found = (covered > 0) & (covered / self._areas >= self._min_overlap)
        is_true = np.zeros(detections, bool)
        is_true[detection_of[inside][found[lesion_of]]] = True
        return LesionCounts(self.count, int(found.sum()), int((~is_true).sum()))
