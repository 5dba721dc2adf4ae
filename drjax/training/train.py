"""The library form of `drjax train`: from a recipe to a run folder with a bundle."""

import contextlib
import dataclasses
import logging
from pathlib import Path

import jax

from drjax.config import Config, name_of
from drjax.data.dataset import Dataset
from drjax.data.sources import Sources, open_dataset
from drjax.errors import DrjaxError, check_options
from drjax.inference.bundle import (
    FOLDER_IN_RUN,
    Bundle,
    read_card,
)
from drjax.inference.predictor import Predictor, crf_settings
from drjax.runtime import return_freed_memory
from drjax.tasks import build_task
from drjax.tasks.detection import Detection
from drjax.training.checkpoints import Checkpoints
from drjax.training.logs import RunLog
from drjax.training.loop import Loop
from drjax.training.memory import SCALE_DOWN, fit_to_memory
from drjax.training.mistakes import mistakes_at
from drjax.training.optimizer import build_optimizer
from drjax.training.plan import Plan
from drjax.training.progress import RunProgress
from drjax.training.run_folder import claim, record_run
from drjax.training.step import State, model_variables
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
    plan = Plan(config, open_dataset(data or config.data.source, healthy))
    if healthy.enabled and not any(record.lesion_free for record in plan.training):
        _log.warning(
            "This recipe also learns from healthy eyes, and was given none, so the model will mark "
            "more false lesions. Add their folder as another --data; docs/data.md says which."
        )
    with claim(Path(workdir), config, plan.provenance.fingerprint):
        try:
            return _finish(plan, Path(workdir))
        except jax.errors.JaxRuntimeError as error:
            if "RESOURCE_EXHAUSTED" not in str(error):
                raise
            raise DrjaxError(
                f"Out of memory. Lower --config.train.micro_batch, or {SCALE_DOWN}."
            ) from error


def _finish(plan: Plan, folder: Path) -> Path:
    bundle = folder / FOLDER_IN_RUN
    checkpoints = Checkpoints(folder / "checkpoints")
    finished = read_card(bundle)
    if finished and finished.training.steps >= max(plan.steps, checkpoints.latest_step):
        if (card := dataclasses.replace(finished, **plan.decisions)) != finished:
            Bundle(card, Bundle.open(bundle).variables).save(bundle)
            _log.info("Saved the new decision settings in %s", bundle)
        _log.info("%s is already finished, at step %d.", folder, finished.training.steps)
        return bundle
    if finished and checkpoints.latest_step < finished.training.steps:
        raise DrjaxError(
            f"{folder} has a finished model but no checkpoint to continue it from. "
            "Use another --workdir."
        )
    shapes = jax.eval_shape(plan.first_state)
    if checkpoints.latest_step < plan.steps:
        _train(plan, folder, checkpoints, shapes)
    last, best = checkpoints.latest_step, checkpoints.best_step
    if best is None:
        variables = model_variables(checkpoints.restore_latest(shapes).variables)
    else:
        variables = checkpoints.restore_best(model_variables(shapes.variables))
    training = dataclasses.replace(plan.provenance, steps=last, chosen_step=best or last)
    Bundle(dataclasses.replace(plan.card, training=training), variables).save(bundle)
    _log.info("Saved the model of step %d in %s", best or last, bundle)
    if plan.validation:
        _log.info("Photo, truth and prediction: %s", folder / PICTURE)
    return bundle


def _train(plan: Plan, folder: Path, checkpoints: Checkpoints, shapes: State) -> None:
    config, first = plan.config.train, checkpoints.latest_step
    pretrained = plan.config.model.pretrained
    state = checkpoints.restore_latest(shapes) if first else plan.first_state(pretrained)
    record_run(folder, plan.config, plan.provenance.fingerprint)
    _log.info(
        "%s %s on %d %s photos, with %d for validation: %d steps of %d examples of %dx%d.",
        f"Resuming from step {first}:" if first else "Training",
        *(name_of(plan.config.model.network), len(plan.training), plan.dataset.name),
        *(len(plan.validation), plan.steps, config.batch_size, *plan.sampler.size),
    )
    with plan.batches(1, range(1)) as stream:
        example = next(stream)
    stepper = fit_to_memory(plan.config, plan.objective(), plan.optimizer, shapes, example)
    state = stepper.start(state)
    if plan.config.data.crop and (plan.steps - first) * config.batch_size > len(plan.training):
        plan.sampler.preload()
    return_freed_memory()
    validator = Validator(plan.dataset, plan.validation, plan.task, plan.card, checkpoints, folder)
    with (
        contextlib.closing(RunLog(folder, first)) as log,
        contextlib.closing(RunProgress(first, plan.steps)) as progress,
    ):
        validates = validator if plan.validation else None
        loop = Loop(config, plan.steps, stepper, checkpoints, validates, log, progress)
        size = config.batch_size // stepper.micro_batches
        for start, steps in plan.rounds(first):
            mistakes = None
            if start:
                bundle = Bundle(plan.card, model_variables(state.variables))
                predictor = Predictor(bundle, plan.task, crf=False)
                mistakes = mistakes_at(start, folder, predictor, plan.sampler)
            with plan.batches(size, steps, mistakes) as stream:
                state = loop.run(state, stream, steps.stop)
