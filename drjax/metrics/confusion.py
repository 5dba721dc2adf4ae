"""The confusion matrix and the scores that follow from it."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Int, Int32, Integer

from drjax.metrics.tally import tally
from drjax.metrics.undefined import Score, mean, ratio, weighted_mean


@partial(jax.jit, static_argnames="num_classes")
def confusion_matrix(
    predicted: Integer[Array, "*pixels"],
    truth: Integer[Array, "*pixels"],
    valid: Bool[Array, "*#pixels"] | None = None,
    *,
    num_classes: int,
) -> Int32[Array, "classes classes"]:
    """Counts pixels, with the truth in rows. Labels outside the classes are left out.

    >>> confusion_matrix(jnp.array([0, 1, 1]), jnp.array([0, 0, 1]), num_classes=2).tolist()
    [[1, 1], [0, 1]]
    """
    shape = (num_classes, num_classes)
    return tally(truth, predicted, valid, lambda labels: labels.astype(jnp.int32), shape)


def overlap_scores(hits: int, predicted: int, true: int) -> dict[str, Score]:
    """Scores one class from its pixels in both masks, in the prediction and in the truth.

    >>> overlap_scores(hits=0, predicted=0, true=5)
    {'iou': 0.0, 'dice': 0.0, 'precision': None, 'recall': 0.0}
    """
    return {
        "iou": ratio(hits, predicted + true - hits),
        "dice": ratio(2 * hits, predicted + true),
        "precision": ratio(hits, predicted),
        "recall": ratio(hits, true),
    }


def confusion_scores(
    confusion: Int[ArrayLike, "classes classes"], names: Sequence[str]
) -> dict[str, Any]:
    """Returns the paper's accuracies and IoUs, with each class's scores under "classes"."""
    counts = np.asarray(confusion, np.int64)
    true = counts.sum(axis=1)
    per_class = [
        overlap_scores(*sizes)
        for sizes in zip(counts.diagonal(), counts.sum(axis=0), true, strict=True)
    ]
    return {
        "global_accuracy": ratio(int(counts.trace()), int(counts.sum())),
        "mean_accuracy": mean(scores["recall"] for scores in per_class),
        "mean_iou": mean(scores["iou"] for scores in per_class),
        "weighted_iou": weighted_mean((scores["iou"] for scores in per_class), true),
        "classes": {
            name: {"accuracy": scores["recall"], **scores}
            for name, scores in zip(names, per_class, strict=True)
        },
    }
