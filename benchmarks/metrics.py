"""All pixel scores of one photo, beside scikit-learn."""

from argparse import Namespace
from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np
from scipy.special import expit
from sklearn.metrics import average_precision_score, confusion_matrix

from benchmarks.timing import race
from drjax.classes import CLASSES
from drjax.data import synthetic
from drjax.data.images import Masks
from drjax.inference.findings import Probabilities
from drjax.metrics import Scorer

_SIZES = ((584, 565), (2848, 4288))


def rows(options: Namespace) -> Iterator[dict[str, Any]]:
    for size in _SIZES:
        yield {"Photo": f"{size[1]}x{size[0]}", **_compare(*_noisy_prediction(size))}


def _compare(probabilities: Probabilities, truth: Masks) -> dict[str, str]:
    masks, results = probabilities > 0.5, {}

    def ours() -> None:
        scorer = Scorer(CLASSES, detailed=False)
        scorer.add("photo", probabilities, masks, truth)
        results["drjax"] = [(c["ap"], c["iou"]) for c in scorer.summary()["classes"].values()]

    def theirs() -> None:
        # The peer is spared aupr11 and the six-way scores, which drjax also computes.
        results["peer"] = []
        for scores, mask, true in zip(probabilities, masks, truth, strict=True):
            _, false, missed, hits = confusion_matrix(true.ravel(), mask.ravel()).ravel()
            precision = average_precision_score(true.ravel(), scores.ravel())
            results["peer"].append((precision, hits / (hits + false + missed)))

    ours()
    drjax, peer = race({"drjax": ours, "peer": theirs}, repeats=3).values()
    np.testing.assert_allclose(results["drjax"], results["peer"], atol=1e-3)
    return {
        "drjax, ms": f"{1000 * drjax:.0f}",
        "scikit-learn, ms": f"{1000 * peer:.0f}",
        "Ratio": f"{peer / drjax:.1f}",
    }


def _noisy_prediction(size: tuple[int, int]) -> tuple[Probabilities, Masks]:
    drawn = synthetic.draw(2)[1].astype(np.float32)
    noisy = 9 * drawn - 7 + 2 * np.random.default_rng(0).standard_normal(drawn.shape, np.float32)
    logits, shares = (np.stack([cv2.resize(p, size[::-1]) for p in x]) for x in (noisy, drawn))
    return expit(logits), shares > 0.5
