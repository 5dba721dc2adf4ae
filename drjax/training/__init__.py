"""One step and one loop for every network, which take a recipe to a run folder with a bundle."""

import contextlib
import copy
import dataclasses
import functools
import itertools
import logging
from collections.abc import Iterator
from pathlib import Path

import jax
import numpy as np

from drjax import hosts
from drjax.classes import CLASSES, kind
from drjax.config import Config, ModelConfig, name_of
from drjax.data import Batch
from drjax.data.pipeline import HardNegatives, batches
from drjax.data.sources import Sources, open_dataset, splits_by_photo
from drjax.errors import DrjaxError, check_options
from drjax.evaluation.scoring import trained_on
from drjax.inference.bundle import CARD, FOLDER_IN_RUN, Bundle, Card, read_card
from drjax.inference.predictor import Predictor, crf_settings
from drjax.inference.resolving import fold_folder
from drjax.models.pretrained import Variables
from drjax.runtime import return_freed_memory
from drjax.tasks import build_task, scoring_task
from drjax.training import hard_negatives, run_folder
from drjax.training.cards import make_card, postprocessing, with_encoder
from drjax.training.checkpoints import Checkpoints
from drjax.training.finetuning import initial_variables, resolve
from drjax.training.logs import RunLog, RunProgress
from drjax.training.loop import Loop
from drjax.training.memory import SCALE_DOWN, fit_to_memory
from drjax.training.optimizer import build_optimizer
from drjax.training.photos import RunPhotos
from drjax.training.step import State, init_state, make_train_step
from drjax.training.validation import PICTURE, Validator, fit_calibration, fit_thresholds

__all__ = ["State", "init_state", "make_train_step", "train"]

_log = logging.getLogger(__name__)


def train(config: Config, workdir: str | Path, *, data: Sources = None) -> Path:
    """Starts or resumes the run in `workdir`, and returns the folder of its finished bundle.

    With `data.split.folds`, each fold is a run inside `workdir`. Without `data.split.fold` all are
    trained in turn, and `workdir` is returned, which loads as their ensemble.

    Args:
        data: paths as for `--data`, or arrays or a random-access source as for
            `drjax.data.datasets.from_arrays`. It comes before the config's own source.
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
    model = with_encoder(config.model, run_folder.stored_card(folder))
    build_task(model, CLASSES).check(config)
    dataset = open_dataset(config.data.source if data is None else data, config.data)
    kept = run_folder.stored_card(folder) if run_folder.keeps_own_split(folder) else None
    photos = RunPhotos(config, dataset, start, kept)
    _check_photos(config, photos, start)
    if config.data.split.folds:
        pooled = photos.training + photos.validation
        run_folder.check_other_folds(folder, {sample.digest for sample in pooled})
    with run_folder.claim(folder, config, photos.fingerprint):
        try:
            _Run(config, model, photos, start, folder).finish()
        except jax.errors.JaxRuntimeError as error:
            if "RESOURCE_EXHAUSTED" not in str(error):
                raise
            raise DrjaxError(
                f"Out of memory. Lower --config.train.micro_batch, or {SCALE_DOWN}."
            ) from error
        hosts.wait()
    return folder / FOLDER_IN_RUN


def _check_photos(config: Config, photos: RunPhotos, start: Card | None) -> None:
    decision, classes = config.decision, photos.dataset.classes
    # A recipe may name one of IDRiD's classes that these photos lack.
    named = [
        n
        for n in (*decision.thresholds, *decision.confidences, *decision.calibration)
        if kind(n) not in CLASSES
    ]
    check_options("class", named, classes)
    is_annotated = np.any([sample.annotated for sample in photos.training], axis=0)
    is_marked = np.any([sample.pixels for sample in photos.training], axis=0)
    for name in itertools.compress(classes, is_annotated & ~is_marked):
        _log.warning("No training photo holds %s, so the model will not learn it.", name)
    if start and (met := trained_on(photos.validation, start.training)):
        _log.warning(
            "The start was trained on %d of the validation photos, so their scores flatter it.",
            len(met),
        )
    _check_self_training(config, photos)
    if splits_by_photo(photos.dataset):
        _log.info("No patients are known, so the data set is split by photo.")
    if config.data.lesion_free.enabled and not any(each.healthy for each in photos.training):
        _log.warning(
            "This recipe also learns from healthy eyes, and was given none, so the model will mark "
            "more false lesions. Add their folder as another --data; docs/data.md says which."
        )


def _check_self_training(config: Config, photos: RunPhotos) -> None:
    if photos.teacher is None:
        if count := len(photos.dataset.unlabelled):
            _log.info(
                "%d photos have no masks and may hold lesions, so they are not used. "
                "--config.data.self_training.teacher=MODEL labels them.",
                count,
            )
        return
    if not photos.unlabelled:
        raise DrjaxError(
            "This recipe has a teacher, but no photo for it to label. Add a folder of photos as "
            "another --data, or set --config.data.self_training.teacher=none."
        )
    if not config.data.crop:
        raise DrjaxError("Self-training draws crops. Set --config.data.crop.")
    met = {i for card in photos.teacher.cards for i in trained_on(photos.validation, card.training)}
    if met:
        _log.warning(
            "The teacher was trained on %d of the validation photos, which raises their scores.",
            len(met),
        )


class _Run:
    """Takes a run folder from wherever it stands to a finished bundle."""

    def __init__(
        self,
        config: Config,
        model: ModelConfig,
        photos: RunPhotos,
        start: Card | None,
        folder: Path,
    ) -> None:
        self.config, self.model, self.start = config, model, start
        self.photos, self.folder = photos, folder
        self.checkpoints = Checkpoints(folder / run_folder.CHECKPOINTS)

    @functools.cached_property
    def card(self) -> Card:
        return make_card(self.config, self.model, self.photos, self.start)

    def finish(self) -> None:
        bundle, checkpoints = self.folder / FOLDER_IN_RUN, self.checkpoints
        finished = read_card(bundle / CARD)
        if finished and finished.training.steps >= max(self.photos.steps, checkpoints.latest_step):
            self._update_finished(finished)
            return
        if finished and checkpoints.latest_step < finished.training.steps:
            raise DrjaxError(
                f"{self.folder} has a finished model but no checkpoint to continue it from. "
                "Use another --workdir."
            )
        run_folder.protect_results(self.folder)
        task = scoring_task(self.card.model, self.card.classes)
        shapes = jax.eval_shape(lambda: self._state(task.initialise(jax.random.key(0))))
        if checkpoints.latest_step < self.photos.steps:
            self._train(shapes)
        last, best = checkpoints.latest_step, checkpoints.best_step
        if best is None:
            variables = checkpoints.restore_latest(shapes).final_variables
        else:
            variables = checkpoints.restore_best(shapes.variables)
        training = dataclasses.replace(self.card.training, steps=last, chosen_step=best or last)
        card = self._postprocessed(dataclasses.replace(self.card, training=training), variables)
        if hosts.is_main():
            Bundle(card, variables).save(bundle)
        _log.info("Saved the model of step %d in %s", best or last, bundle)
        if self.photos.validation:
            _log.info("Photo, truth and prediction: %s", self.folder / PICTURE)

    def _update_finished(self, finished: Card) -> None:
        bundle = self.folder / FOLDER_IN_RUN
        # Opened whole, so that a damaged one is not reported as finished.
        card = self._postprocessed(finished, Bundle.open(bundle).variables)
        hosts.wait()
        if card != finished and hosts.is_main():
            run_folder.protect_results(self.folder)
            card.save(bundle / CARD)
            _log.info("Saved the new decision settings in %s", bundle)
        _log.info("%s is already finished, at step %d.", self.folder, finished.training.steps)

    def _postprocessed(self, card: Card, variables: Variables) -> Card:
        """Returns the card with the recipe's postprocessing, whose thresholds are fitted once."""
        fitted = card.training.fitted_thresholds
        if self.config.decision.fit_thresholds and fitted is None:
            task = scoring_task(self.card.model, card.classes)
            fitted = fit_thresholds(self.photos, Predictor(Bundle(card, variables), task))
        training = dataclasses.replace(card.training, fitted_thresholds=fitted)
        settings = postprocessing(self.config.decision, card.classes, fitted)
        changed = dataclasses.replace(card, training=training, **settings)
        if not self.config.decision.fit_calibration:
            return changed
        if card.calibration and dataclasses.replace(changed, calibration=card.calibration) == card:
            return card
        # Every candidate counts, since `confidences` will apply to the calibrated chances.
        plain = dataclasses.replace(changed, calibration={}, confidences={})
        task = scoring_task(self.card.model, card.classes)
        calibration = fit_calibration(self.photos, Predictor(Bundle(plain, variables), task))
        return dataclasses.replace(changed, calibration=calibration | changed.calibration)

    def _state(self, variables: Variables) -> State:
        optimizer = build_optimizer(self.config.optimizer, self.photos.steps)
        return init_state(variables, optimizer, ema=bool(self.config.train.average_steps))

    def _train(self, shapes: State) -> None:
        config, photos, card = self.config, self.photos, self.card
        first, sampler = self.checkpoints.latest_step, photos.sampler
        task = build_task(card.model, card.classes, config.train.precision)
        if first:
            state = self.checkpoints.restore_latest(shapes)
        else:
            state = self._state(initial_variables(config, task, card))
        _log.info(
            "%s %s on %d photos, with %d for validation: %d steps of %d examples of %dx%d.",
            f"Resuming from step {first}:" if first else "Training",
            *(name_of(config.model.network), len(photos.training), len(photos.validation)),
            *(photos.steps, config.train.batch_size, *sampler.size),
        )
        example = task.collate([sampler.draw(sampler.epoch[0], np.random.default_rng(0))])
        loss = task.recipe_loss(config.loss, photos.class_weights())
        optimizer = build_optimizer(config.optimizer, photos.steps)
        step = fit_to_memory(config, task, optimizer, loss, shapes, task.evened(example))
        run_folder.record_start(self.folder, config, card, self.start, step.micro_batch)
        examples_left = (photos.steps - first) * config.train.batch_size
        if config.data.crop and examples_left > len(photos.training):
            sampler.preload()
        hosts.wait()
        state = step.place(state)
        return_freed_memory()

        def stream(steps: range, places: HardNegatives | None) -> Iterator[Batch]:
            size = config.train.batch_size
            examples = slice(steps.start * size, steps.stop * size)
            options = {"size": size, "seed": config.seed}
            source = batches(
                sampler, task.collate, **options, examples=examples, hard_negatives=places
            )
            with contextlib.closing(source):
                yield from map(task.evened, source)

        validator = Validator(photos, card, self.checkpoints, self.folder)
        with contextlib.ExitStack() as stack:
            log = None
            if hosts.is_main():
                log = stack.enter_context(contextlib.closing(RunLog(self.folder, first)))
            progress = stack.enter_context(contextlib.closing(RunProgress(first, photos.steps)))
            validate = validator if photos.validation else None
            loop = Loop(config.train, photos.steps, step, self.checkpoints, validate, log, progress)
            for mined_at, steps in hard_negatives.rounds(config.data, sampler, first, photos.steps):
                places = None
                if mined_at:
                    predictor = validator.predictor(state.final_variables)
                    places = hard_negatives.mine(mined_at, self.folder, predictor, sampler)
                with contextlib.closing(stream(steps, places)) as source:  # type: ignore[type-var]
                    state = loop.run(state, source, steps.stop)
