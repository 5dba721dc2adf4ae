"""The photos of a run: which train, which validate, and how they are framed and drawn."""

import dataclasses
import functools
import math

import numpy as np
from jaxtyping import Float

from drjax._io.files import fingerprint
from drjax.config import Config
from drjax.data.cache import framed
from drjax.data.dataset import Dataset, fit_framing
from drjax.data.framing import Framing
from drjax.data.pipeline import Sampler
from drjax.data.splits import apart_from, select, split_fingerprint
from drjax.inference.bundle import Card
from drjax.losses import class_weights
from drjax.training.self_training import Teacher


class RunPhotos:
    """A data set as a recipe uses it. Frames are cut on first use.

    Args:
        start: the card of the model to fine-tune, whose typical photo then sets the scale.
        kept: the card of a run whose split is to be kept, if its photos are all here.
    """

    def __init__(
        self, config: Config, dataset: Dataset, start: Card | None = None, kept: Card | None = None
    ) -> None:
        self._config, self.dataset = config, dataset
        splits = kept.training.split_of(dataset.samples) if kept else {}
        if not (kept and split_fingerprint(splits) == kept.training.fingerprint):
            names = "train", "validation"
            splits = {name: select(dataset.samples, name, config.data.split) for name in names}
        self.training, self.validation = splits["train"], splits["validation"]
        self.fingerprint = split_fingerprint(splits)
        self.teacher, self.unlabelled = None, []
        if config.data.self_training.teacher:
            self.teacher = Teacher(config.data.self_training)
            chosen = set(map(id, self.training))
            held_out = [each for each in dataset.samples if id(each) not in chosen]
            self.unlabelled = apart_from(dataset.unlabelled, held_out)
            described = (f"{each.checksum}{each.absent}" for each in self.unlabelled)
            self.fingerprint = fingerprint([self.fingerprint, self.teacher.key, *described])
        inherited = start.preprocessing.typical if start else None
        self.framing = fit_framing(Framing.of(config.data), self.training, inherited)
        frames, train = len(self.training) * self.framing.frames_per_photo, config.train
        self.steps = train.steps or math.ceil(train.epochs * frames / train.batch_size)

    @functools.cached_property
    def sampler(self) -> Sampler:
        # In the data set's order, on which a stored run's draws depend.
        chosen = set(map(id, self.training))
        photos = [each for each in self.dataset.samples if id(each) in chosen]
        if self.teacher:
            photos += self.teacher.labelled(self.unlabelled, self.dataset.classes)
        frames = framed(dataclasses.replace(self.dataset, samples=photos), self.framing)
        return Sampler(frames, self._config.data)

    def class_weights(self) -> Float[np.ndarray, " labels"]:
        """Returns the cross-entropy's weight for the background and for each class."""
        loss = self._config.loss
        weights = class_weights(self.sampler.pixel_counts(), loss.class_weights or "none")
        if loss.correct_oversampling and self._config.data.crop:
            weights /= self.sampler.oversampling()
        return weights
