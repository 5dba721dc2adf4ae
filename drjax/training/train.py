"""The library form of `drjax train`: from a recipe to a run folder with a bundle."""

import contextlib
import copy
import dataclasses
import logging
from pathlib import Path

import jax

from drjax import hosts
from drjax.classes import CLASSES
from drjax.config import Config, name_of
from drjax.data.sources import Sources, open_dataset
from drjax.errors import DrjaxError
from drjax.inference.bundle import CARD, FOLDER_IN_RUN, Bundle, Card, read_card
from drjax.inference.locating import fold_folder
from drjax.inference.predictor import Predictor, crf_settings
from drjax.models.pretrained import Variables
from drjax.runtime import return_freed_memory
from drjax.tasks import build_task
from drjax.tasks.detection import Detection
from drjax.training import run_folder
from drjax.training.checkpoints import Checkpoints
from drjax.training.logs import RunLog
from drjax.training.loop import Loop
from drjax.training.memory import SCALE_DOWN, fit_to_memory
from drjax.training.mistakes import mistakes_at
from drjax.training.optimizer import build_optimizer
from drjax.training.plan import Plan
from drjax.training.progress import RunProgress
from drjax.training.starting import resolve
from drjax.training.step import State, model_variables
from drjax.training.thresholds import fit_thresholds
from drjax.training.validation import PICTURE, Validator, validation_scores

_log = logging.getLogger(__name__)


def train(config: Config, workdir: str | Path, *, data: Sources = None) -> Path:
    """Starts or resumes the run in `workdir`, and returns the folder of its finished bundle.

    With `data.split.folds`, each fold is a run inside `workdir`. Without `data.split.fold` all are
    trained in turn, and `workdir` is returned, which loads as their ensemble.
    `data` is as for `open_dataset`, and comes before the config's own source.
    """
    folder, split = Path(workdir), config.data.split
    run_folder.check_kind(folder, has_folds=bool(split.folds))
    if not split.folds:
        return _train_one(config, folder, data)
    if split.fold is not None:
        return _train_one(config, fold_folder(folder, split.fold), data)
    for fold in range(split.folds):
        _log.info("Fold %d, of 0 to %d.", fold, split.folds - 1)
        one = copy.deepcopy(config)
        one.data.split.fold = fold
        _train_one(one, fold_folder(folder, fold), data)
        # Compiled programs hold on to their fold's frames and weights.
        jax.clear_caches()
    return folder


def _train_one(config: Config, folder: Path, data: Sources) -> Path:
    config, start = resolve(config, run_folder.stored_start(folder))
    # Faults in the recipe show before the minute that preparing data can take.
    crf_settings(config.crf)
    build_optimizer(config.optimizer, config.train.steps or config.train.epochs)
    (task := build_task(config.model, CLASSES)).check()
    healthy = config.data.lesion_free
    if healthy.mine_every and isinstance(task, Detection):
        raise DrjaxError("data.lesion_free.mine_every is for segmenters. Set it to none.")
    plan = Plan(config, open_dataset(data or config.data.source, healthy), start)
    if healthy.enabled and not any(record.lesion_free for record in plan.training):
        _log.warning(
            "This recipe also learns from healthy eyes, and was given none, so the model will mark "
            "more false lesions. Add their folder as another --data; docs/data.md says which."
        )
    with run_folder.claim(folder, config, plan.fingerprint):
        try:
            _finish(plan, folder)
        except jax.errors.JaxRuntimeError as error:
            if "RESOURCE_EXHAUSTED" not in str(error):
                raise
            raise DrjaxError(
                f"Out of memory. Lower --config.train.micro_batch, or {SCALE_DOWN}."
            ) from error
        hosts.wait()
    return folder / FOLDER_IN_RUN


def _finish(plan: Plan, folder: Path) -> None:
    bundle, finished = folder / FOLDER_IN_RUN, read_card(folder / FOLDER_IN_RUN / CARD)
    checkpoints = Checkpoints(folder / run_folder.CHECKPOINTS)
    if finished and finished.training.steps >= max(plan.steps, checkpoints.latest_step):
        # Opened whole, so that a damaged one is not reported as finished.
        card = _decided(plan, finished, Bundle.open(bundle).variables)
        hosts.wait()
        if card != finished and hosts.is_main():
            card.save(bundle / CARD)
            _log.info("Saved the new decision settings in %s", bundle)
        _log.info("%s is already finished, at step %d.", folder, finished.training.steps)
        return
    if finished and checkpoints.latest_step < finished.training.steps:
        raise DrjaxError(
            f"{folder} has a finished model but no checkpoint to continue it from. "
            "Use another --workdir."
        )
    shapes = jax.eval_shape(plan.blank_state)
    if checkpoints.latest_step < plan.steps:
        _train(plan, folder, checkpoints, shapes)
    last, best = checkpoints.latest_step, checkpoints.best_step
    if best is None:
        variables = model_variables(checkpoints.restore_latest(shapes).variables)
    else:
        variables = checkpoints.restore_best(model_variables(shapes.variables))
    training = dataclasses.replace(plan.card.training, steps=last, chosen_step=best or last)
    card = _decided(plan, dataclasses.replace(plan.card, training=training), variables)
    if hosts.is_main():
        Bundle(card, variables).save(bundle)
    _log.info("Saved the model of step %d in %s", best or last, bundle)
    if plan.validation:
        _log.info("Photo, truth and prediction: %s", folder / PICTURE)


def _decided(plan: Plan, card: Card, variables: Variables) -> Card:
    """The card with the recipe's decision settings, for which thresholds are fitted once."""
    fitted = card.training.fitted_thresholds
    if plan.config.decision.fit_thresholds and fitted is None:
        if card.model.head == "softmax" and not isinstance(plan.task, Detection):
            _log.info("A softmax marks each pixel's likeliest class, so no threshold is fitted.")
        elif not plan.validation:
            _log.warning("There are no validation photos to fit thresholds on.")
        else:
            predictor = Predictor(Bundle(card, variables), plan.scoring_task)
            fitted = fit_thresholds(
                validation_scores(plan.dataset, plan.validation, predictor).metrics
            )
    training = dataclasses.replace(card.training, fitted_thresholds=fitted)
    return dataclasses.replace(card, training=training, **plan.decisions(fitted))


def _train(plan: Plan, folder: Path, checkpoints: Checkpoints, shapes: State) -> None:
    config, first = plan.config.train, checkpoints.latest_step
    state = checkpoints.restore_latest(shapes) if first else plan.first_state()
    _log.info(
        "%s %s on %d %s photos, with %d for validation: %d steps of %d examples of %dx%d.",
        f"Resuming from step {first}:" if first else "Training",
        *(name_of(plan.config.model.network), len(plan.training), plan.dataset.name),
        *(len(plan.validation), plan.steps, config.batch_size, *plan.sampler.size),
    )
    example = plan.example()
    stepper = fit_to_memory(plan.config, plan.objective(), plan.optimizer, shapes, example)
    size = config.batch_size // stepper.micro_batches
    run_folder.record_run(folder, plan.config, plan.fingerprint, plan.card, plan.start, size)
    if plan.config.data.crop and (plan.steps - first) * config.batch_size > len(plan.training):
        plan.sampler.preload()
    hosts.wait()
    state = stepper.start(state)
    return_freed_memory()
    validator = Validator(
        plan.dataset, plan.validation, plan.scoring_task, plan.card, checkpoints, folder
    )
    with (
        contextlib.closing(RunLog(folder, first))
        if hosts.is_main()
        else contextlib.nullcontext() as log,
        contextlib.closing(RunProgress(first, plan.steps)) as progress,
    ):
        validates = validator if plan.validation else None
        loop = Loop(config, plan.steps, stepper, checkpoints, validates, log, progress)
        for start, steps in plan.rounds(first):
            mistakes = None
            if start:
                bundle = Bundle(plan.card, model_variables(state.variables))
                predictor = Predictor(bundle, plan.scoring_task, crf=False)
                mistakes = mistakes_at(start, folder, predictor, plan.sampler)
            with plan.batches(size, steps, mistakes) as stream:
                state = loop.run(state, map(plan.task.evened, stream), steps.stop)
