"""A recipe resolved against a data set: its photos, steps, network and batches."""

import contextlib
import dataclasses
import functools
import itertools
import logging
import math
import statistics
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from drjax.classes import CLASSES, kind, positions
from drjax.config import Config
from drjax.data import Batch, own
from drjax.data.builders import Record
from drjax.data.collection import fingerprint
from drjax.data.dataset import Dataset
from drjax.data.framing import Framing, TypicalPhoto
from drjax.data.pipeline import batches, collate
from drjax.data.sampling import Mistakes, Sampler
from drjax.data.splits import select
from drjax.errors import check_options
from drjax.evaluation.seen import trained_on
from drjax.inference.bundle import Card, Preprocessing, Provenance
from drjax.losses import class_weights
from drjax.models.pretrained import Variables, load_pretrained
from drjax.models.stages import rematerialised
from drjax.tasks import build_task, scoring_task
from drjax.tasks.base import LossTerms, Objective, Task
from drjax.training.optimizer import build_optimizer
from drjax.training.starting import open_start, transfer
from drjax.training.step import AVERAGE, State

_log = logging.getLogger(__name__)


def framing_for(config: Config, training: Sequence[Record], start: Card | None = None) -> Framing:
    """With the typical photo: the start's, or from a few of the commonest size."""
    framing = Framing.of(config.data)
    if framing.is_flat or not training:
        return framing
    if start and start.preprocessing.typical:
        return dataclasses.replace(framing, typical=start.preprocessing.typical)
    size = statistics.mode(tuple(record.size) for record in training)
    first = [record.diameter for record in training if tuple(record.size) == size][:3]
    if len(diameters := list(filter(None, first))) < len(first):
        return framing
    diameter = statistics.median(diameters)
    return dataclasses.replace(framing, typical=TypicalPhoto((size[0], size[1]), diameter))


class Plan:
    """Parts that read frames or build the network are made on first use.

    Args:
        start: the card of the model to fine-tune, which `config` is resolved against.
    """

    def __init__(self, config: Config, dataset: Dataset, start: Card | None = None) -> None:
        self.config, self.dataset, self.start = config, dataset, start
        self.training = select(dataset.records, "train", config.data.split)
        self.validation = select(dataset.records, "validation", config.data.split)
        self.fingerprint = fingerprint(r.checksum for r in self.training + self.validation)
        frames = len(self.training) * Framing.of(config.data).grid ** 2
        self.steps = config.train.steps or math.ceil(
            config.train.epochs * frames / config.train.batch_size
        )
        self.optimizer = build_optimizer(config.optimizer, self.steps)
        self._check()

    @functools.cached_property
    def framing(self) -> Framing:
        return framing_for(self.config, self.training, self.start)

    @functools.cached_property
    def sampler(self) -> Sampler:
        framed = self.dataset.framed(self.framing)
        photos = {(record.source, record.split, record.name) for record in self.training}
        frames = [f for f in framed.records if (f.source, f.split, f.name) in photos]
        soft = build_task(self.config.model, self.dataset.classes).takes_soft_masks
        return Sampler(framed, frames, self.config.data, soft=soft)

    def decisions(self, fitted: Mapping[str, float] | None = None) -> dict[str, Any]:
        """The fields of the card that turn probabilities into masks."""
        decision, classes = self.config.decision, self.dataset.classes

        def of_our_classes(values: Mapping[str, float]) -> dict[str, float]:
            found = zip(positions(list(values), classes), values.values(), strict=True)
            return {classes[index]: value for index, value in found if index is not None}

        thresholds = {**dict.fromkeys(classes, 0.5), **((decision.fit_thresholds and fitted) or {})}
        return {
            "thresholds": thresholds | of_our_classes(decision.thresholds),
            "confidences": of_our_classes(decision.confidences),
            "one_disc": decision.one_disc,
        }

    @functools.cached_property
    def card(self) -> Card:
        model, classes, framing = self.config.model, self.dataset.classes, self.framing
        fitted = {} if self.start else build_task(model, classes).fitted_options(self.sampler)
        return Card(
            model=dataclasses.replace(model, options=fitted | model.options),
            classes=classes,
            preprocessing=Preprocessing(
                framing.name,
                framing.scale,
                typical=framing.typical,
                light_sigma=framing.light_sigma,
            ),
            crf=self.config.crf,
            training=self._provenance(),
            **self.decisions(),
        )

    @functools.cached_property
    def task(self) -> Task:
        return build_task(self.card.model, self.card.classes, self.config.train.precision)

    @functools.cached_property
    def scoring_task(self) -> Task:
        return scoring_task(self.card.model, self.card.classes)

    def blank_state(self) -> State:
        return self._state(self.task.initialise(jax.random.key(self.config.seed)))

    def first_state(self) -> State:
        variables = self.task.initialise(jax.random.key(self.config.seed))
        if self.start:
            variables = transfer(open_start(self.config), variables, self.card)
        elif self.config.model.pretrained is not None:
            variables = load_pretrained(variables, self.config.model.pretrained)
        return self._state(variables)

    def example(self) -> Batch:
        """A batch of one, for its shapes."""
        drawn = self.sampler.draw(self.sampler.epoch[0], np.random.default_rng(0))
        return self.task.evened(collate([drawn], self.task.targets))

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
        loss = self.config.loss
        weights = class_weights(self.sampler.pixel_counts(), loss.class_weights or "none")
        if loss.correct_oversampling and self.config.data.crop:
            weights /= self.sampler.oversampling()
        plain = self.task.objective(self.config, weights)

        def objective(variables: Variables, batch: Batch, key: jax.Array) -> tuple[LossTerms, Any]:
            with rematerialised(self.config.train.rematerialise):
                return plain(variables, batch, key)

        return objective

    def _state(self, variables: Variables) -> State:
        if self.config.train.average_steps:
            variables = {**variables, AVERAGE: jax.tree.map(jnp.array, variables)}
        return State(variables, self.optimizer.init(variables["params"]))

    def _provenance(self) -> Provenance:
        """A fine-tuned model has also met the photos of its start."""
        photos: dict[str, Any] = {}
        for use, records in (("training", self.training), ("validation", self.validation)):
            for name, field in ((f"{use}_photos", "digest"), (f"{use}_likenesses", "likeness")):
                inherited = getattr(self.start.training, name) if self.start else []
                photos[name] = [getattr(record, field) for record in records] + inherited
        return Provenance(self.dataset.name, self.fingerprint, self.config.data.split, **photos)

    def _check(self) -> None:
        decision, classes = self.config.decision, self.dataset.classes
        # A recipe may name one of IDRiD's classes that these photos lack.
        named = [n for n in decision.thresholds | decision.confidences if kind(n) not in CLASSES]
        check_options("class", named, classes)
        is_marked = np.any([record.pixels for record in self.training], axis=0)
        if own.NAME in self.dataset.name.split("+"):
            for name in itertools.compress(classes, ~is_marked):
                _log.warning("No training photo holds %s, so the model will not learn it.", name)
        if self.start and (met := trained_on(self.validation, self.start.training)):
            _log.warning(
                "The start was trained on %d of the validation photos, so their scores flatter it.",
                len(met),
            )
