"""Finds where a model sees lesions on lesion-free photos, so that it can train on those places."""

import functools
import logging
from pathlib import Path

import jax
import numpy as np

from drjax import hosts
from drjax.classes import lesion_classes
from drjax.data.sampling import Mistakes, Sampler
from drjax.files import replacing
from drjax.inference.predictor import Predictor
from drjax.parallel import in_threads

_log = logging.getLogger(__name__)

MISTAKES = "mistakes"
_BLOCK = 16
_PLACES_PER_FRAME = 24


def mistakes_at(step: int, folder: Path, predictor: Predictor, sampler: Sampler) -> Mistakes:
    """Stored in the run folder, since a run that resumes later no longer has that step's model."""
    path = folder / MISTAKES / f"{step}.npy"
    if all(hosts.gather(path.is_file())):
        return np.load(path)
    _log.info("Step %d: looking for false lesions on %d frames.", step, len(sampler.lesion_free))
    search = functools.partial(_worst_places, predictor, sampler)
    ours = list(in_threads(search, hosts.share(sampler.lesion_free), jax.local_device_count()))
    places = np.concatenate([frame for part in hosts.gather(ours) for frame in part])
    if hosts.is_main():
        with replacing(path) as temporary:
            np.save(temporary, places)
    return places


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
