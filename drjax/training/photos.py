"""The photos of a run: which train, which validate, and how they are framed and drawn."""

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
from drjax.data.splits import select
from drjax.inference.bundle import Card
from drjax.losses import class_weights


class RunPhotos:
    """A data set as a recipe uses it. Frames are cut on first use.

    Args:
        start: the card of the model to fine-tune, whose typical photo then sets the scale.
    """

    def __init__(self, config: Config, dataset: Dataset, start: Card | None = None) -> None:
        self._config, self.dataset = config, dataset
        self.training = select(dataset.samples, "train", config.data.split)
        self.validation = select(dataset.samples, "validation", config.data.split)
        self.fingerprint = fingerprint(each.checksum for each in self.training + self.validation)
        inherited = start.preprocessing.typical if start else None
        self.framing = fit_framing(Framing.of(config.data), self.training, inherited)
        frames, train = len(self.training) * self.framing.frames_per_photo, config.train
        self.steps = train.steps or math.ceil(train.epochs * frames / train.batch_size)

    @functools.cached_property
    def sampler(self) -> Sampler:
        photos = {(each.source, each.split, each.name, each.checksum) for each in self.training}
        frames = framed(self.dataset, self.framing)
        own = [f for f in frames if (f.source, f.split, f.name, f.checksum) in photos]
        return Sampler(own, self._config.data)

    def class_weights(self) -> Float[np.ndarray, " labels"]:
        """Returns the cross-entropy's weight for the background and for each class."""
        loss = self._config.loss
        weights = class_weights(self.sampler.pixel_counts(), loss.class_weights or "none")
        if loss.correct_oversampling and self._config.data.crop:
            weights /= self.sampler.oversampling()
        return weights
