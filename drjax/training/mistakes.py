"""Finds where a model sees lesions on lesion-free photos, so that it can train on those places."""

import logging
from pathlib import Path

import numpy as np

from drjax.classes import lesion_classes
from drjax.data.sampling import Mistakes, Sampler
from drjax.files import replacing
from drjax.inference.predictor import Predictor

_log = logging.getLogger(__name__)

FOLDER = "mistakes"
_BLOCK = 16
_PLACES_PER_FRAME = 24


def mistakes_at(step: int, folder: Path, predictor: Predictor, sampler: Sampler) -> Mistakes:
    """Stored in the run folder, since a run that resumes later no longer has that step's model."""
    path = folder / FOLDER / f"{step}.npy"
    if not path.is_file():
        _log.info(
            "Step %d: looking for false lesions on %d frames.", step, len(sampler.lesion_free)
        )
        places = [_worst_places(predictor, sampler, index) for index in sampler.lesion_free]
        with replacing(path) as temporary:
            np.save(temporary, np.concatenate(places))
    return np.load(path)


def _worst_places(predictor: Predictor, sampler: Sampler, index: int) -> Mistakes:
    """The likeliest blocks, even if under the threshold: a model soon learns its own photos."""
    logits, classes = predictor.logits(sampler.frame(index).image), predictor.card.classes
    if predictor.card.model.head == "softmax":
        logits = logits[1:] - logits[0]
    scores = logits[np.isin(classes, lesion_classes(classes))].max(0)
    for axis, side in enumerate(scores.shape):
        scores = np.maximum.reduceat(scores, np.arange(0, side, _BLOCK), axis)
    worst = np.argsort(-scores, axis=None, kind="stable")[:_PLACES_PER_FRAME]
    corners = np.stack(np.unravel_index(worst, scores.shape), -1) * _BLOCK
    return np.insert(corners + _BLOCK // 2, 0, index, axis=1)
