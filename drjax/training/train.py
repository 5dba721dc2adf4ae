"""The library form of `drjax train`: from a recipe to a run folder with a bundle."""

import contextlib
import dataclasses
import functools
import logging
import math
from pathlib import Path
from typing import Any

import jax

from drjax.config import Config, name_of
from drjax.data.collection import fingerprint
from drjax.data.dataset import Dataset, open_dataset
from drjax.data.framing import Framing
from drjax.data.pipeline import batches
from drjax.data.sampling import Sampler
from drjax.data.splits import select
from drjax.errors import DrjaxError
from drjax.inference.bundle import FOLDER_IN_RUN, Bundle, Card, Preprocessing, Provenance, read_card
from drjax.inference.predictor import crf_settings
from drjax.models.pretrained import load_pretrained
from drjax.runtime import return_freed_memory
from drjax.tasks import build_task
from drjax.tasks.base import Task
from drjax.training.checkpoints import Checkpoints
from drjax.training.logs import RunLog
from drjax.training.loop import Loop
from drjax.training.memory import SCALE_DOWN, fit_to_memory
from drjax.training.optimizer import build_optimizer
from drjax.training.progress import RunProgress
from drjax.training.run_folder import claim, record_run
from drjax.training.step import State
from drjax.training.validation import PICTURE, Validator

_log = logging.getLogger(__name__)


def train(config: Config, workdir: str | Path, *, data: str | Path | None = None) -> Path:
    """Starts or resumes the run in `workdir`, and returns the folder of its finished bundle.

    `data` is as for `open_dataset`, and comes before the config's own source.
    """
    # Faults in the recipe show before the minute that preparing data can take.
    crf_settings(config.crf)
    build_optimizer(config.optimizer, config.train.steps or config.train.epochs)
    build_task(config.model, Dataset.classes).check()
    run = _Run(config, Path(workdir), open_dataset(data or config.data.source))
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
            variables = checkpoints.restore_latest(shapes).variables
        else:
            variables = checkpoints.restore_best(shapes.variables)
        training = dataclasses.replace(self.provenance, steps=last, chosen_step=best or last)
        Bundle(dataclasses.replace(self.card, training=training), variables).save(bundle)
        _log.info("Saved the model of step %d in %s", best or last, bundle)
        if self.validation:
            _log.info("Photo, truth and prediction: %s", self.folder / PICTURE)
        return bundle

    @functools.cached_property
    def sampler(self) -> Sampler:
        framed = self.dataset.framed(self.framing)
        photos = {(record.split, record.name) for record in self.training}
        frames = [frame for frame in framed.records if (frame.split, frame.name) in photos]
        return Sampler(framed, frames, self.config.data.crop, self.config.data.lesion_share)

    @functools.cached_property
    def card(self) -> Card:
        model, classes = self.config.model, self.dataset.classes
        options = build_task(model, classes).fitted_options(self.sampler) | model.options
        return Card(
            model=dataclasses.replace(model, options=options),
            classes=classes,
            preprocessing=Preprocessing(self.framing.name, self.framing.scale),
            thresholds=dict.fromkeys(classes, 0.5),
            crf=self.config.crf,
            training=self.provenance,
        )

    @functools.cached_property
    def task(self) -> Task:
        return build_task(self.card.model, self.card.classes, self.config.train.precision)

    def _first_state(self, pretrained: str | None = None) -> State:
        variables = self.task.initialise(jax.random.key(self.config.seed))
        if pretrained is not None:
            variables = load_pretrained(variables, pretrained)
        return State(variables, self.optimizer.init(variables["params"]))

    def _batches(self, size: int, first_step: int = 0) -> contextlib.closing[Any]:
        per_step, seed = self.config.train.batch_size, self.config.seed
        examples = slice(first_step * per_step, self.steps * per_step)
        stream = batches(self.sampler, self.task.targets, size=size, seed=seed, examples=examples)
        return contextlib.closing(stream)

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
        objective = self.task.objective(self.config, self.sampler.pixel_counts())
        with self._batches(1) as stream:
            example = next(stream)
        stepper = fit_to_memory(self.config, objective, self.optimizer, shapes, example)
        state = stepper.start(state)
        return_freed_memory()
        validator = Validator(
            self.dataset, self.validation, self.task, self.card, checkpoints, self.folder
        )
        with (
            self._batches(config.batch_size // stepper.micro_batches, first) as stream,
            contextlib.closing(RunLog(self.folder, first)) as log,
            contextlib.closing(RunProgress(first, self.steps)) as progress,
        ):
            validates = validator if self.validation else None
            Loop(config, self.steps, stepper, checkpoints, validates, log, progress).run(
                state, stream
            )
