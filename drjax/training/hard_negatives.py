"""Mines hard negatives: places on healthy photos where the model sees lesions."""

import functools
import logging
from collections.abc import Iterator
from pathlib import Path

import jax
import numpy as np

from drjax import hosts
from drjax._io.files import replacing
from drjax._io.threads import in_threads
from drjax.classes import lesion_classes
from drjax.config import DataConfig
from drjax.data.pipeline import HardNegatives, Sampler
from drjax.inference.predictor import Predictor
from drjax.runtime import photo_threads

_log = logging.getLogger(__name__)

FOLDER = "mistakes"
_BLOCK = 16
_PLACES_PER_FRAME = 24


def rounds(
    config: DataConfig, sampler: Sampler, first: int, steps: int
) -> Iterator[tuple[int, range]]:
    """Yields the remaining steps between searches, each with the step of its search, or 0."""
    length = steps
    if config.lesion_free.mine_every and config.crop and sampler.healthy:
        length = config.lesion_free.mine_every
    for start in range(first // length * length, steps, length):
        yield start, range(max(start, first), min(start + length, steps))


def mine(step: int, folder: Path, predictor: Predictor, sampler: Sampler) -> HardNegatives:
    """Searches the healthy frames, and stores the result for a run that resumes after this step."""
    path = folder / FOLDER / f"{step}.npy"
    if all(hosts.gather(path.is_file())):
        return np.load(path)
    _log.info("Step %d: looking for false lesions on %d frames.", step, len(sampler.healthy))
    search = functools.partial(_worst_places, predictor, sampler)
    threads = photo_threads(jax.local_device_count())
    ours = list(in_threads(search, hosts.share(sampler.healthy), threads))
    places = np.concatenate([frame for part in hosts.gather(ours) for frame in part])
    if hosts.is_main():
        with replacing(path, is_state=True) as temporary:
            np.save(temporary, places)
    return places


def _worst_places(predictor: Predictor, sampler: Sampler, index: int) -> HardNegatives:
    """Returns the likeliest blocks, marked or not, since a model soon learns its photos."""
    image, classes = sampler.store.read(index)[0], predictor.card.classes
    logits = np.asarray(predictor.task.head.against_background(predictor.logits(image)))
    scores = logits[np.isin(classes, lesion_classes(classes))].max(0)
    for axis, side in enumerate(scores.shape):
        scores = np.maximum.reduceat(scores, np.arange(0, side, _BLOCK), axis)
    worst = np.argsort(-scores, axis=None, kind="stable")[:_PLACES_PER_FRAME]
    corners = np.stack(np.unravel_index(worst, scores.shape), -1) * _BLOCK
    return np.insert(corners + _BLOCK // 2, 0, index, axis=1)
