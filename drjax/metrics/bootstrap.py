"""95% intervals of the pooled scores, from drawing photos or patients again with replacement."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Int32

from drjax.classes import lesion_classes
from drjax.metrics.confusion import overlap_scores
from drjax.metrics.photo import PhotoCounts
from drjax.metrics.precision_recall import aupr11s, average_precisions, coarse_edges
from drjax.metrics.undefined import Score

SCORES = ("ap", "aupr11", "iou", "dice")
LESION_MEAN = "lesion_mean"
_DRAWS = 1000
# With fewer photos or patients, percentile intervals are far too narrow.
FEWEST_GROUPS = 10

# For each photo, one class's pixels hit, predicted and true, then its coarse histogram.
PhotoRows = Int32[np.ndarray, "photos counts"]
Pooled = Mapping[str, Mapping[str, Score]]
# NaN where a score is undefined.
Draws = Float[np.ndarray, "draws scores"]


def counts_of(photos: Sequence[PhotoCounts], name: str) -> PhotoRows:
    """Returns one class's row for each photo. It is all zero where the class is not annotated."""
    counts = np.zeros((len(photos), 3 + 2 * len(coarse_edges())), np.int32)
    for row, photo in zip(counts, photos, strict=True):
        if own := photo.classes.get(name):
            row[:] = *own.overlap, *own.coarse_histogram.ravel()
    return counts


def draw_scores(
    counts: Mapping[str, PhotoRows], groups: Sequence[Hashable], pooled: Pooled
) -> dict[str, Draws]:
    """Draws the scores of each class and of `LESION_MEAN`, with a group's photos together.

    The draws depend on `groups` alone, so two models' scores on the same photos are paired.
    Coarse bins put `ap` a little low, so its draws are shifted to meet the exact `pooled` score.
    """
    numbers = {group: index for index, group in enumerate(dict.fromkeys(groups))}
    count = len(numbers)
    drawn = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), _DRAWS)
    # Float64 holds these sums exactly, and its product is far faster than int64's.
    repeats = drawn[:, [numbers[group] for group in groups]].astype(float)
    scores = {name: _scores(repeats @ table) for name, table in counts.items()}
    for name, table in counts.items():
        coarse = np.nan_to_num(_scores(table.sum(0, float, keepdims=True))[0, 0])
        ap, shift = scores[name][:, 0], (pooled[name]["ap"] or 0) - coarse
        ap[:] = np.where(ap > 0, np.minimum(ap + shift, 1), ap)
    lesions = [scores[name] for name in lesion_classes(list(counts))]
    stacked = np.ma.masked_invalid(np.reshape(lesions, (-1, _DRAWS, len(SCORES))))
    means = np.ma.filled(stacked.mean(0), np.nan)
    # As in `mean_scores`, a class with truth but without `aupr11` leaves the mean without one.
    has_ap, has_aupr11 = np.moveaxis(~np.ma.getmaskarray(stacked)[..., :2], -1, 0)
    means[(has_ap & ~has_aupr11).any(0), 1] = np.nan
    return scores | {LESION_MEAN: means}


def middle(draws: Draws) -> dict[str, list[float] | None]:
    """Returns each score's percentile interval. Undefined draws are left out."""
    return {
        key: None if np.isnan(values).all() else np.nanpercentile(values, (2.5, 97.5)).tolist()
        for key, values in zip(SCORES, draws.T, strict=True)
    }


def intervals(
    counts: Mapping[str, PhotoRows], groups: Sequence[Hashable], pooled: Pooled
) -> dict[str, Any]:
    draws = draw_scores(counts, groups, pooled)
    return {
        "classes": {name: middle(draws[name]) for name in counts},
        LESION_MEAN: middle(draws[LESION_MEAN]),
        "groups": len(set(groups)),
    }


def _scores(totals: Float[np.ndarray, "draws counts"]) -> Draws:
    whole = totals.astype(np.int64)
    histograms = whole[:, 3:].reshape(len(whole), 2, -1)
    overlaps = (overlap_scores(*row) for row in whole[:, :3].tolist())
    iou_and_dice = np.array([(each["iou"], each["dice"]) for each in overlaps], float)
    return np.column_stack([average_precisions(histograms), aupr11s(histograms), iou_and_dice])
