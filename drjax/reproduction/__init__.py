"""Trains and scores the paper's recipes, as `drjax study` does it."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import filelock
import jax

import drjax
from drjax._io.files import fingerprint, write_json
from drjax._io.output_folders import STUDY, guarded
from drjax.config import Config
from drjax.data.dataset import Dataset, Sample
from drjax.data.sources import Sources, open_dataset
from drjax.data.splits import select
from drjax.errors import DrjaxError, check_options
from drjax.evaluation import evaluate
from drjax.inference.bundle import Bundle
from drjax.inference.resolving import resolve_one
from drjax.reports.stored import SCORES_VERSION
from drjax.reports.tables import Table, percent
from drjax.reproduction import record
from drjax.reproduction.budgets import BUDGETS, EXPERIMENTS, FLAGSHIP, WITHOUT_CRF, recipe
from drjax.reproduction.report import PICTURED, picture_and_time, write_report
from drjax.runtime import return_freed_memory
from drjax.training import train
from drjax.training.finetuning import resolve
from drjax.training.logs import seconds_a_step
from drjax.training.photos import RunPhotos

_log = logging.getLogger(__name__)
_LOCK = "study.lock"


def study(
    out: str | Path,
    *,
    budget: str,
    data: Sources = None,
    only: Sequence[str] | None = None,
    split: str = "test",
    overrides: Mapping[str, str] | None = None,
) -> list[Table]:
    """Trains and scores what `out` lacks, and returns the tables of all that it then holds.

    Args:
        budget: "full" or "reduced".
        data: as for `drjax.training.train`.
        only: some of the experiments, or "lesionnet" for the shipped model.
        split: the photos to score, "test" or "validation".
        overrides: as for `load_experiment`, for every run.
    """
    names = only or ((*EXPERIMENTS, FLAGSHIP) if split == "test" else EXPERIMENTS)
    check_options("budget", [budget], BUDGETS)
    check_options("split", [split], ("test", "validation"))
    check_options("run", names, (*EXPERIMENTS, FLAGSHIP))
    recipes = {name: recipe(name, budget, overrides or {}) for name in names}
    shared, folder = recipes[names[0]].data, Path(out)
    if shared.split.folds:
        raise DrjaxError("The study trains each recipe once. Leave data.split.folds unset.")
    if folder.is_dir():
        # Another process may be writing the tables.
        with filelock.FileLock(folder / _LOCK):
            STUDY.check(folder)
    if budget == "full" and jax.default_backend() == "cpu":
        _log.warning(
            "This budget is sized for a GPU, and this is a CPU. --budget=reduced suits it."
        )
    data = shared.source if data is None else data
    dataset = open_dataset(data)
    if not (photos := select(dataset.samples, split, shared.split)):
        raise DrjaxError("There are no validation photos. Raise --config.data.split.validation.")
    _claim(folder, budget, split, photos)
    job, failed = _Study(folder, data, dataset, split, photos, overrides or {}), []
    for number, (name, config) in enumerate(recipes.items(), 1):
        _log.info("Run %d of %d: %s.", number, len(recipes), name)
        try:
            job.complete(name, config)
        except DrjaxError as error:
            _log.warning("%s failed: %s", name, error)
            failed.append(name)
        with filelock.FileLock(folder / _LOCK), guarded(folder):
            tables = write_report(folder)
        # Compiled programs hold on to their run's weights.
        jax.clear_caches()
        return_freed_memory()
    if failed:
        raise DrjaxError(
            f"{', '.join(failed)} failed, as said above. To try one with other settings, delete "
            f"its folder in {folder / record.RUNS}, and name it in --only."
        )
    return tables


def _claim(folder: Path, budget: str, split: str, photos: Sequence[Sample]) -> None:
    """Refuses a folder of another study, so that no table mixes budgets, photos or masks."""
    settings = {"budget": budget, "split": split, "photos": [photo.name for photo in photos]}
    masks = fingerprint(photo.checksum for photo in photos)
    with filelock.FileLock(folder / _LOCK), guarded(folder):
        before = record.read_json(folder / STUDY.record) or settings
        if other := [name for name in settings if before.get(name) != settings[name]]:
            raise DrjaxError(
                f"{folder} holds a study that differs in its {other[0]}. Use another --out."
            )
        if before.get("masks") != masks:
            for outcome in record.outcomes(folder).values():
                record.withdraw(outcome.folder)
        write_json(folder / STUDY.record, {"drjax": drjax.__version__, **settings, "masks": masks})


@dataclasses.dataclass(frozen=True)
class _Study:
    folder: Path
    data: Sources
    dataset: Dataset
    split: str
    photos: Sequence[Sample]
    overrides: Mapping[str, str]

    def complete(self, name: str, config: Config) -> None:
        if name == FLAGSHIP:
            self._score(name, resolve_one(None), config)
            return
        model = train(config, self.folder / record.RUNS / name, data=self.data)
        self._score(name, model, config)
        if name == "deeplab":
            self._score(WITHOUT_CRF, model, config, crf=False)

    def _score(self, name: str, model: Path, config: Config, crf: bool | None = None) -> None:
        scores, card = self.folder / record.SCORES / name, Bundle.open(model).card
        key = fingerprint(
            [repr((SCORES_VERSION, card)), *(photo.checksum for photo in self.photos)]
        )
        if (earlier := record.outcome_in(scores)) and earlier.costs.get("key") == key:
            return
        record.withdraw(scores)
        settings = dataclasses.asdict(config.data.split)
        # The paper counts dust as its networks mark it.
        metrics = evaluate(
            self.data,
            model=model,
            split=self.split,
            split_settings=settings,
            crf=crf,
            camera_marks=False,
            out=scores,
        )
        _log.info(
            "%s: lesion mean ap %s%%, iou %s%%.",
            name,
            *(percent(metrics["lesion_mean"][key]) for key in ("ap", "iou")),
        )
        costs: dict[str, Any] = {"device": jax.local_devices()[0].device_kind}
        if name in EXPERIMENTS:
            steps, pace = card.training.steps, seconds_a_step(model.parent)
            sampler = RunPhotos(resolve(config)[0], self.dataset).sampler
            batch = [config.train.batch_size, *sampler.size]
            costs |= {"steps": steps, "batch": batch, "minutes": pace and pace * steps / 60}
            costs["overrides"] = dict(self.overrides)
        if name in PICTURED:
            figures = self.folder / record.FIGURES
            with guarded(self.folder):
                costs["photo_seconds"] = picture_and_time(
                    name, model, self.dataset.classes, self.photos, figures
                )
        record.mark_scored(scores, key, costs)
