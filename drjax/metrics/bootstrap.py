"""95% intervals of the pooled scores, from drawing the photos again with replacement."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Int64

from drjax.classes import lesion_classes
from drjax.metrics.confusion import overlap_scores
from drjax.metrics.photo import PhotoCounts
from drjax.metrics.precision_recall import aupr11, average_precision, coarse_edges
from drjax.metrics.undefined import Score, mean

_DRAWS = 1000
_SCORES = ("ap", "aupr11", "iou", "dice")


def intervals(photos: Sequence[PhotoCounts], classes: Sequence[str]) -> dict[str, Any]:
    """Percentile intervals under `classes` and `lesion_mean`. Undefined draws are left out."""
    rng = np.random.default_rng(0)
    repeats = rng.multinomial(len(photos), np.full(len(photos), 1 / len(photos)), _DRAWS)
    draws = {name: _draw_scores(photos, name, repeats) for name in classes}
    of_lesions = zip(*(draws[name] for name in lesion_classes(classes)), strict=True)
    means = [{key: mean(each[key] for each in draw) for key in _SCORES} for draw in of_lesions]
    return {
        "classes": {name: _middle(draws[name]) for name in classes},
        "lesion_mean": _middle(means),
    }


def _draw_scores(
    photos: Sequence[PhotoCounts], name: str, repeats: Int64[np.ndarray, "draws photos"]
) -> list[dict[str, Score]]:
    counts = np.zeros((len(photos), 3 + 2 * len(coarse_edges())))
    for row, photo in zip(counts, photos, strict=True):
        if own := photo.classes.get(name):
            row[:] = own.hits, own.predicted, own.true, *own.coarse_histogram.ravel()
    scores = []
    # Float64 holds these sums exactly, and its product is far faster than int64's.
    for totals in (repeats @ counts).astype(np.int64):
        histogram = totals[3:].reshape(2, -1)
        areas = {"ap": average_precision(histogram), "aupr11": aupr11(histogram)}
        scores.append(areas | overlap_scores(*totals[:3].tolist()))
    return scores


def _middle(draws: Sequence[dict[str, Score]]) -> dict[str, list[float] | None]:
    defined = {key: [draw[key] for draw in draws if draw[key] is not None] for key in _SCORES}
    return {
        key: np.percentile(np.array(values), (2.5, 97.5)).tolist() if values else None
        for key, values in defined.items()
    }
