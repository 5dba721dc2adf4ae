"""A recipe resolved against a data set: its photos, steps, network and batches."""

import contextlib
import dataclasses
import functools
import math
import statistics
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp

from drjax.config import Config
from drjax.data.collection import fingerprint
from drjax.data.dataset import Dataset
from drjax.data.framing import Framing
from drjax.data.pipeline import Batch, batches
from drjax.data.retina import NoRetinaError, find_retina
from drjax.data.sampling import Mistakes, Sampler
from drjax.data.splits import select
from drjax.inference.bundle import (
    Card,
    Preprocessing,
    Provenance,
    TypicalPhoto,
)
from drjax.models.pretrained import Variables, load_pretrained
from drjax.models.stages import rematerialised
from drjax.tasks import build_task
from drjax.tasks.base import LossTerms, Objective, Task
from drjax.training.optimizer import build_optimizer
from drjax.training.step import AVERAGE, State


class Plan:
    """Parts that read frames or build the network are made on first use."""

    def __init__(self, config: Config, dataset: Dataset) -> None:
        self.config, self.dataset = config, dataset
        self.framing = Framing(config.data.framing, config.data.scale)
        self.training = select(dataset.records, "train", config.data.split)
        self.validation = select(dataset.records, "validation", config.data.split)
        frames = len(self.training) * self.framing.grid**2
        self.steps = config.train.steps or math.ceil(
            config.train.epochs * frames / config.train.batch_size
        )
        self.optimizer = build_optimizer(config.optimizer, self.steps)
        self.provenance = Provenance(
            dataset=dataset.name,
            fingerprint=fingerprint(r.checksum for r in self.training + self.validation),
            split=config.data.split,
            training_photos=[record.digest for record in self.training],
            validation_photos=[record.digest for record in self.validation],
        )

    @functools.cached_property
    def sampler(self) -> Sampler:
        framed = self.dataset.framed(self.framing)
        photos = {(record.source, record.split, record.name) for record in self.training}
        frames = [f for f in framed.records if (f.source, f.split, f.name) in photos]
        soft = build_task(self.config.model, self.dataset.classes).takes_soft_masks
        return Sampler(framed, frames, self.config.data, soft=soft)

    @property
    def decisions(self) -> dict[str, Any]:
        """The fields of the card that turn probabilities into masks."""
        fields = dataclasses.asdict(self.config.decision)
        return fields | {
            "thresholds": dict.fromkeys(self.dataset.classes, 0.5) | fields["thresholds"]
        }

    @functools.cached_property
    def card(self) -> Card:
        model, classes = self.config.model, self.dataset.classes
        options = build_task(model, classes).fitted_options(self.sampler) | model.options
        return Card(
            model=dataclasses.replace(model, options=options),
            classes=classes,
            preprocessing=Preprocessing(
                self.framing.name, self.framing.scale, typical=self._typical_photo()
            ),
            crf=self.config.crf,
            training=self.provenance,
            **self.decisions,
        )

    def _typical_photo(self) -> TypicalPhoto | None:
        """From a few photos of the commonest size. The `retina` framing needs none."""
        if self.framing.name == "retina":
            return None
        size = statistics.mode(tuple(record.size) for record in self.training)
        records = [record for record in self.training if tuple(record.size) == size][:3]
        try:
            diameters = [find_retina(self.dataset.read(r).image).diameter for r in records]
        except NoRetinaError:
            return None
        return TypicalPhoto((size[0], size[1]), statistics.median(diameters))

    @functools.cached_property
    def task(self) -> Task:
        return build_task(self.card.model, self.card.classes, self.config.train.precision)

    def first_state(self, pretrained: str | None = None) -> State:
        variables = self.task.initialise(jax.random.key(self.config.seed))
        if pretrained is not None:
            variables = load_pretrained(variables, pretrained)
        if self.config.train.average_steps:
            variables = {**variables, AVERAGE: jax.tree.map(jnp.array, variables)}
        return State(variables, self.optimizer.init(variables["params"]))

    def batches(
        self, size: int, steps: range, mistakes: Mistakes | None = None
    ) -> contextlib.closing[Any]:
        per_step = self.config.train.batch_size
        examples = slice(steps.start * per_step, steps.stop * per_step)
        options: Any = {"seed": self.config.seed, "examples": examples, "mistakes": mistakes}
        return contextlib.closing(batches(self.sampler, self.task.targets, size=size, **options))

    def rounds(self, first: int) -> Iterator[tuple[int, range]]:
        """The remaining steps between searches for mistakes, each with its search's step."""
        mines = self.sampler.lesion_free and self.config.data.crop
        length = (mines and self.config.data.lesion_free.mine_every) or self.steps
        for start in range(first // length * length, self.steps, length):
            yield start, range(max(start, first), min(start + length, self.steps))

    def objective(self) -> Objective:
        plain = self.task.objective(self.config, self.sampler.pixel_counts())

        def objective(variables: Variables, batch: Batch, key: jax.Array) -> tuple[LossTerms, Any]:
            with rematerialised(self.config.train.rematerialise):
                return plain(variables, batch, key)

        return objective
