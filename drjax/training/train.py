"""The library form of `drjax train`: from a recipe to a run folder with a bundle."""

import contextlib
import dataclasses
import functools
import logging
import math
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

from drjax.config import Config, name_of
from drjax.data.collection import fingerprint
from drjax.data.dataset import Dataset
from drjax.data.framing import Framing
from drjax.data.pipeline import Batch, batches
from drjax.data.retina import NoRetinaError, find_retina
from drjax.data.sampling import Mistakes, Sampler
from drjax.data.sources import Sources, open_dataset
from drjax.data.splits import select
from drjax.errors import DrjaxError, check_options
from drjax.inference.bundle import (
    FOLDER_IN_RUN,
    Bundle,
    Card,
    Preprocessing,
    Provenance,
    TypicalPhoto,
    read_card,
)
from drjax.inference.predictor import Predictor, crf_settings
from drjax.models.pretrained import Variables, load_pretrained
from drjax.models.stages import rematerialised
from drjax.runtime import return_freed_memory
from drjax.tasks import build_task
from drjax.tasks.base import LossTerms, Task
from drjax.tasks.detection import Detection
from drjax.training.checkpoints import Checkpoints
from drjax.training.logs import RunLog
from drjax.training.loop import Loop
from drjax.training.memory import SCALE_DOWN, fit_to_memory
from drjax.training.mistakes import mistakes_at
from drjax.training.optimizer import build_optimizer
from drjax.training.progress import RunProgress
from drjax.training.run_folder import claim, record_run
from drjax.training.step import AVERAGE, State, model_variables
from drjax.training.validation import PICTURE, Validator

_log = logging.getLogger(__name__)


def train(config: Config, workdir: str | Path, *, data: Sources = None) -> Path:
    """Starts or resumes the run in `workdir`, and returns the folder of its finished bundle.

    `data` is as for `open_dataset`, and comes before the config's own source.
    """
    # Faults in the recipe show before the minute that preparing data can take.
    crf_settings(config.crf)
    build_optimizer(config.optimizer, config.train.steps or config.train.epochs)
    check_options(
        "class", config.decision.thresholds | config.decision.confidences, Dataset.classes
    )
    (task := build_task(config.model, Dataset.classes)).check()
    healthy = config.data.lesion_free
    if healthy.mine_every and isinstance(task, Detection):
        raise DrjaxError("data.lesion_free.mine_every is for segmenters. Set it to none.")
    run = _Run(config, Path(workdir), open_dataset(data or config.data.source, healthy))
    if healthy.enabled and not any(record.lesion_free for record in run.training):
        _log.warning(
            "This recipe also learns from healthy eyes, and was given none, so the model will mark "
            "more false lesions. Add their folder as another --data; docs/data.md says which."
        )
    with claim(run.folder, config, run.provenance.fingerprint):
        try:
            return run.finish()
        except jax.errors.JaxRuntimeError as error:
            if "RESOURCE_EXHAUSTED" not in str(error):
                raise
            raise DrjaxError(
                f"Out of memory. Lower --config.train.micro_batch, or {SCALE_DOWN}."
            ) from error


class _Run:
    """A recipe resolved against a data set."""

    def __init__(self, config: Config, folder: Path, dataset: Dataset) -> None:
        self.config, self.folder, self.dataset = config, folder, dataset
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

    def finish(self) -> Path:
        bundle = self.folder / FOLDER_IN_RUN
        checkpoints = Checkpoints(self.folder / "checkpoints")
        finished = read_card(bundle)
        if finished and finished.training.steps >= max(self.steps, checkpoints.latest_step):
            if (card := dataclasses.replace(finished, **self.decisions)) != finished:
                Bundle(card, Bundle.open(bundle).variables).save(bundle)
                _log.info("Saved the new decision settings in %s", bundle)
            _log.info("%s is already finished, at step %d.", self.folder, finished.training.steps)
            return bundle
        if finished and checkpoints.latest_step < finished.training.steps:
            raise DrjaxError(
                f"{self.folder} has a finished model but no checkpoint to continue it from. "
                "Use another --workdir."
            )
        shapes = jax.eval_shape(self._first_state)
        if checkpoints.latest_step < self.steps:
            self._train(checkpoints, shapes)
        last, best = checkpoints.latest_step, checkpoints.best_step
        if best is None:
            variables = model_variables(checkpoints.restore_latest(shapes).variables)
        else:
            variables = checkpoints.restore_best(model_variables(shapes.variables))
        training = dataclasses.replace(self.provenance, steps=last, chosen_step=best or last)
        Bundle(dataclasses.replace(self.card, training=training), variables).save(bundle)
        _log.info("Saved the model of step %d in %s", best or last, bundle)
        if self.validation:
            _log.info("Photo, truth and prediction: %s", self.folder / PICTURE)
        return bundle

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
        size = statistics.mode(tuple(record.size) for record in self.training)
        records = [record for record in self.training if tuple(record.size) == size][:3]
        with contextlib.suppress(NoRetinaError):
            if self.framing.name != "retina":
                retinas = [find_retina(self.dataset.read(record).image) for record in records]
                return TypicalPhoto(
                    (size[0], size[1]), statistics.median(r.diameter for r in retinas)
                )
        return None

    @functools.cached_property
    def task(self) -> Task:
        return build_task(self.card.model, self.card.classes, self.config.train.precision)

    def _first_state(self, pretrained: str | None = None) -> State:
        variables = self.task.initialise(jax.random.key(self.config.seed))
        if pretrained is not None:
            variables = load_pretrained(variables, pretrained)
        if self.config.train.average_steps:
            variables = {**variables, AVERAGE: jax.tree.map(jnp.array, variables)}
        return State(variables, self.optimizer.init(variables["params"]))

    def _batches(
        self, size: int, steps: range, mistakes: Mistakes | None = None
    ) -> contextlib.closing[Any]:
        per_step = self.config.train.batch_size
        examples = slice(steps.start * per_step, steps.stop * per_step)
        options: Any = {"seed": self.config.seed, "examples": examples, "mistakes": mistakes}
        return contextlib.closing(batches(self.sampler, self.task.targets, size=size, **options))

    def _rounds(self, first: int) -> Iterator[tuple[int, range]]:
        """The remaining steps between searches for mistakes, each with its search's step."""
        mines = self.sampler.lesion_free and self.config.data.crop
        length = (mines and self.config.data.lesion_free.mine_every) or self.steps
        for start in range(first // length * length, self.steps, length):
            yield start, range(max(start, first), min(start + length, self.steps))

    def _train(self, checkpoints: Checkpoints, shapes: State) -> None:
        config, first = self.config.train, checkpoints.latest_step
        pretrained = self.config.model.pretrained
        state = checkpoints.restore_latest(shapes) if first else self._first_state(pretrained)
        record_run(self.folder, self.config, self.provenance.fingerprint)
        _log.info(
            "%s %s on %d %s photos, with %d for validation: %d steps of %d examples of %dx%d.",
            f"Resuming from step {first}:" if first else "Training",
            *(name_of(self.config.model.network), len(self.training), self.dataset.name),
            *(len(self.validation), self.steps, config.batch_size, *self.sampler.size),
        )
        plain = self.task.objective(self.config, self.sampler.pixel_counts())

        def objective(variables: Variables, batch: Batch, key: jax.Array) -> tuple[LossTerms, Any]:
            with rematerialised(config.rematerialise):
                return plain(variables, batch, key)

        with self._batches(1, range(1)) as stream:
            example = next(stream)
        stepper = fit_to_memory(self.config, objective, self.optimizer, shapes, example)
        state = stepper.start(state)
        if self.config.data.crop and (self.steps - first) * config.batch_size > len(self.training):
            self.sampler.preload()
        return_freed_memory()
        validator = Validator(
            self.dataset, self.validation, self.task, self.card, checkpoints, self.folder
        )
        with (
            contextlib.closing(RunLog(self.folder, first)) as log,
            contextlib.closing(RunProgress(first, self.steps)) as progress,
        ):
            validates = validator if self.validation else None
            loop = Loop(config, self.steps, stepper, checkpoints, validates, log, progress)
            size = config.batch_size // stepper.micro_batches
            for start, steps in self._rounds(first):
                mistakes = None
                if start:
                    bundle = Bundle(self.card, model_variables(state.variables))
                    predictor = Predictor(bundle, self.task, crf=False)
                    mistakes = mistakes_at(start, self.folder, predictor, self.sampler)
                with self._batches(size, steps, mistakes) as stream:
                    state = loop.run(state, stream, steps.stop)
