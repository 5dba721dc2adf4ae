"""The pixel counts that add up over batches and photos, and the scores that follow from them."""

import dataclasses
from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, UInt8

from drjax.classes import BACKGROUND, default_classes, lesion_classes
from drjax.metrics.confusion import confusion_matrix, confusion_scores, overlap_scores
from drjax.metrics.precision_recall import aupr11, average_precision, score_histogram
from drjax.metrics.undefined import Score, mean_scores
from drjax.ops.labels import label_map

Labels = UInt8[Array, "*pixels"]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Counts:
    """Pixel counts of a batch. `+` adds them on the host in int64, since int32 would overflow.

    Attributes:
        confusion: with the truth in rows, and the background first.
        histograms: each class's `score_histogram`.
        overlaps: each class's pixels in both masks, in the predicted one and in the true one.
    """

    confusion: Int[ArrayLike, "labels labels"]
    histograms: Int[ArrayLike, "classes 2 bins"]
    overlaps: Int[ArrayLike, "classes 3"]

    def __add__(self, other: Counts) -> Counts:
        return jax.tree.map(partial(np.add, dtype=np.int64), *jax.device_get((self, other)))

    def __radd__(self, zero: int) -> Counts:
        return self if zero == 0 else NotImplemented

    def scores(self, classes: Sequence[str] | None = None) -> dict[str, Any]:
        """Returns the `classes`, `lesion_mean` and `paper` parts of metrics.json, without BF.

        Args:
            classes: their names. By default five are IDRiD's, and others are numbered from 1.
        """
        histograms, overlaps = np.asarray(self.histograms), np.asarray(self.overlaps)
        names = classes or default_classes(len(overlaps))
        each = dict(zip(names, map(class_scores, histograms, overlaps, strict=True), strict=True))
        lesions = [each[name] for name in lesion_classes(names)]
        return {
            "classes": each,
            "lesion_mean": mean_scores(lesions, each[names[0]]),
            "paper": confusion_scores(self.confusion, (BACKGROUND, *names)),
        }


def class_scores(
    histogram: Int[ArrayLike, "2 bins"], overlap: Int[ArrayLike, " 3"]
) -> dict[str, Score]:
    """Returns one class's pixel scores, from its rows of `Counts`."""
    areas = {"ap": average_precision(histogram), "aupr11": aupr11(histogram)}
    return areas | overlap_scores(*np.asarray(overlap).tolist())


@partial(jax.jit, static_argnames="order")
def count_pixels(
    probabilities: Float[Array, "classes *pixels"],
    masks: Bool[Array, "classes *pixels"],
    truth: Bool[Array, "classes *pixels"],
    valid: Bool[Array, "classes *pixels"],
    order: tuple[int, ...],
) -> tuple[Counts, Labels, Labels]:
    """Counts each class's valid pixels, and also returns the predicted and the true labels.

    A pixel's predicted label is the likeliest class whose mask is set. Ties, and overlaps in the
    truth, go to the first in `order`. Where a class is not valid, it is as if it did not exist.
    """
    masks, truth = masks & valid, truth & valid
    predicted = jnp.zeros(masks.shape[1:], jnp.uint8)
    best = jnp.full(masks.shape[1:], -jnp.inf)
    for index in order:
        wins = masks[index] & (probabilities[index] > best)
        predicted = jnp.where(wins, jnp.uint8(index + 1), predicted)
        best = jnp.where(wins, probabilities[index], best)
    true = label_map(truth, order)
    pixels = tuple(range(1, masks.ndim))
    counts = Counts(
        confusion_matrix(predicted, true, valid.any(0), num_classes=len(order) + 1),
        jnp.stack(list(map(score_histogram, probabilities, truth, valid, strict=True))),
        jnp.stack([each.sum(pixels, jnp.int32) for each in (masks & truth, masks, truth)], -1),
    )
    return counts, predicted, true
