"""Fits each class's threshold on the validation photos."""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np

_log = logging.getLogger(__name__)

_RANGE = (0.05, 0.95)
# A few photos can't tell apart thresholds whose Dice is this close.
_AS_GOOD = 0.99


def fit_thresholds(metrics: Mapping[str, Any]) -> dict[str, float]:
    """Of those with nearly the best Dice, the nearest to 0.5. A class without hits gets none."""
    fitted = {}
    for name, curve in metrics["precision_recall"].items():
        thresholds = np.array(curve["thresholds"])
        precision, recall = np.nan_to_num(np.array([curve["precision"], curve["recall"]], float))
        dice = 2 * precision * recall / np.maximum(precision + recall, 1e-12)
        dice[(thresholds < _RANGE[0]) | (thresholds > _RANGE[1])] = 0
        if dice.any():
            good = thresholds[dice >= _AS_GOOD * dice.max()]
            fitted[name] = float(good[np.abs(good - 0.5).argmin()])
    listed = ", ".join(f"{name} {value:g}" for name, value in fitted.items())
    _log.info("Thresholds fitted on %d validation photos: %s.", metrics["photos"], listed or "none")
    return fitted
