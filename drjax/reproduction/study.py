"""The library form of `drjax study`."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import filelock
import jax

import drjax
from drjax.config import Config
from drjax.data.collection import fingerprint
from drjax.data.dataset import Dataset
from drjax.data.sources import Sources, open_dataset
from drjax.data.splits import select
from drjax.errors import DrjaxError, check_options
from drjax.evaluation import evaluate
from drjax.files import write_json
from drjax.inference.bundle import Bundle
from drjax.inference.locating import locate_one
from drjax.reports.tables import Table
from drjax.reproduction import record
from drjax.reproduction.examples import PICTURED, picture_and_time
from drjax.reproduction.report import write_report
from drjax.reproduction.runs import BUDGETS, EXPERIMENTS, SHIPPED, WITHOUT_CRF, recipe
from drjax.results import STUDY
from drjax.runtime import return_freed_memory
from drjax.training import train
from drjax.training.logs import seconds_a_step
from drjax.training.plan import Plan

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
        data: as for `open_dataset`.
        only: some of the experiments, or "lesionnet" for the shipped model.
        split: the photos to score, "test" or "validation".
        overrides: as for `load_experiment`, for every run.
    """
    names = only or (*EXPERIMENTS, *[SHIPPED] * (split == "test"))
    check_options("budget", [budget], BUDGETS)
    check_options("split", [split], ("test", "validation"))
    check_options("run", names, (*EXPERIMENTS, SHIPPED))
    recipes = {name: recipe(name, budget, overrides or {}) for name in names}
    shared, folder = recipes[names[0]].data, Path(out)
    if shared.split.folds:
        raise DrjaxError("The study trains each recipe once. Leave data.split.folds unset.")
    STUDY.check(folder)
    data = data or shared.source
    run = _Study(folder, data, open_dataset(data), split)
    photos = select(run.dataset.records, split, shared.split)
    if not photos:
        raise DrjaxError("There are no validation photos. Raise --config.data.split.validation.")
    _claim(folder, {"budget": budget, "split": split, "photos": [photo.name for photo in photos]})
    for number, (name, config) in enumerate(recipes.items(), 1):
        _log.info("Run %d of %d: %s.", number, len(recipes), name)
        run.complete(name, config)
        with filelock.FileLock(folder / _LOCK):
            tables = write_report(folder)
        # Compiled programs hold on to their run's weights.
        jax.clear_caches()
        return_freed_memory()
    return tables


def _claim(folder: Path, settings: dict[str, Any]) -> None:
    """One table must not mix budgets or photos."""
    with filelock.FileLock(folder / _LOCK):
        before = record.read_json(folder / STUDY.record) or settings
        if other := [name for name in settings if before.get(name) != settings[name]]:
            raise DrjaxError(
                f"{folder} holds a study that differs in its {other[0]}. Use another --out."
            )
        write_json(folder / STUDY.record, {"drjax": drjax.__version__, **settings})


@dataclasses.dataclass(frozen=True)
class _Study:
    folder: Path
    data: Sources
    dataset: Dataset
    split: str

    def complete(self, name: str, config: Config) -> None:
        if name == SHIPPED:
            self._score(name, locate_one(None), config)
            return
        model = train(config, self.folder / record.RUNS / name, data=self.data)
        self._score(name, model, config)
        if name == "deeplab":
            self._score(WITHOUT_CRF, model, config, crf=False)

    def _score(self, name: str, model: Path, config: Config, crf: bool | None = None) -> None:
        scores, card = self.folder / record.SCORES / name, Bundle.open(model).card
        photos = select(self.dataset.records, self.split, config.data.split)
        key = fingerprint([repr(card), *(photo.checksum for photo in photos)])
        if record.is_scored(scores, key):
            return
        division = dataclasses.asdict(config.data.split)
        evaluate(self.data, model=model, split=self.split, division=division, crf=crf, out=scores)
        costs: dict[str, Any] = {"device": jax.local_devices()[0].device_kind}
        if name in EXPERIMENTS:
            steps, pace = card.training.steps, seconds_a_step(model.parent)
            batch = [config.train.batch_size, *Plan(config, self.dataset).sampler.size]
            costs |= {"steps": steps, "batch": batch, "minutes": pace and pace * steps / 60}
        if name in PICTURED:
            figures = self.folder / record.FIGURES
            costs["photo_seconds"] = picture_and_time(name, model, self.dataset, photos, figures)
        record.mark_scored(scores, key, costs)
