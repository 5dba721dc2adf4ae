"""Calibration, which turns a lesion's score into the chance that it is a true lesion.

The chance is a logistic regression on four features: 1, the log-odds of the score, the logarithm of
the area in the network's pixels, and that of how much else the photo holds. The last matters since
a dot among many lesions is likelier true than the same dot in a clean eye.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import expit, logit

from drjax.classes import is_disc
from drjax.config import Calibration
from drjax.inference.findings import Lesion

Features = Float[np.ndarray, "lesions 4"]

# These weights leave a score as it is. A fit on few lesions stays near them.
_UNCHANGED = np.array([0.0, 1.0, 0.0, 0.0])
_PULL = np.array([0.05, 1.0, 1.0, 1.0])
_SUREST = 1 - 1e-4


def features_of(lesions: Sequence[Lesion], pixel_area: float) -> Features:
    """Describes all of one photo's lesions, whose confidences are still the network's scores."""
    scores = np.clip([each.confidence for each in lesions], 1 - _SUREST, _SUREST)
    areas = np.array([each.area for each in lesions]) / pixel_area
    evidence = scores * [not is_disc(each.name) for each in lesions]
    others = np.log1p(evidence.sum() - evidence)
    return np.stack([np.ones(len(lesions)), logit(scores), np.log(areas), others], axis=-1)


def calibrated(
    lesions: Sequence[Lesion], pixel_area: float, calibration: Mapping[str, Calibration]
) -> list[Lesion]:
    """Gives the lesions of the calibrated classes their chances as confidences."""
    return [
        lesion._replace(confidence=float(expit(features @ calibration[lesion.name])))
        if lesion.name in calibration
        else lesion
        for lesion, features in zip(lesions, features_of(lesions, pixel_area), strict=True)
    ]


def fit(features: Features, is_true: Bool[np.ndarray, " lesions"]) -> Calibration:
    """Fits one class's weights to lesions that were checked against masks."""
    # Imported here, since only training fits and every `predict` would wait for it.
    from scipy.optimize import minimize

    def loss(weights: Float[np.ndarray, " 4"]) -> tuple[float, Float[np.ndarray, " 4"]]:
        odds, change = features @ weights, weights - _UNCHANGED
        entropy = np.sum(np.logaddexp(0, odds) - odds * is_true)
        slope = features.T @ (expit(odds) - is_true)
        return entropy + _PULL @ change**2 / 2, slope + _PULL * change

    return tuple(minimize(loss, _UNCHANGED, jac=True).x.round(3).tolist())
