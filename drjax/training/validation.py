"""Scores a network on the validation photos while it trains."""

import dataclasses
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from drjax import hosts
from drjax.data.builders import Record
from drjax.data.dataset import Dataset
from drjax.evaluation.scoring import Scores, score_photos
from drjax.inference.bundle import Bundle, Card
from drjax.inference.predictor import Predictor
from drjax.models.pretrained import Variables
from drjax.reports.pictures import save_picture
from drjax.reports.tables import percent
from drjax.tasks.base import Task
from drjax.training.checkpoints import Checkpoints

_log = logging.getLogger(__name__)
PICTURE = "validation.png"


@dataclasses.dataclass(frozen=True)
class Validator:
    """Scores as `evaluate` does, but without the CRF and the slower metrics."""

    dataset: Dataset
    records: Sequence[Record]
    task: Task
    card: Card
    checkpoints: Checkpoints
    folder: Path

    def __call__(self, step: int, variables: Variables) -> dict[str, Any]:
        """Keeps the best variables with their picture, and returns the scores to log."""
        predictor = Predictor(Bundle(self.card, variables), self.task, crf=False)
        scores = validation_scores(self.dataset, self.records, predictor)
        rank = self.task.rank(scores.metrics)
        if rank is not None:
            self.checkpoints.offer_best(step, variables, rank)
        if self.checkpoints.best_step in (step, None) and scores.example and hosts.is_main():
            save_picture(scores.example, self.folder / PICTURE)
        return {"score": rank, **_report(step, scores)}


def validation_scores(dataset: Dataset, records: Sequence[Record], predictor: Predictor) -> Scores:
    return score_photos(dataset, records, lambda _, image: predictor(image), detailed=False)


def _report(step: int, scores: Scores) -> dict[str, Any]:
    source = scores.metrics.get("boxes", scores.metrics)
    rows = {**source["classes"], "lesion_mean": source["lesion_mean"]}
    kept = {
        name: {key: row[key] for key in ("ap", "iou", "dice") if key in row}
        for name, row in rows.items()
    }
    line = ", ".join(f"{name} {percent(row['ap'])}" for name, row in kept.items())
    dice = percent(scores.metrics["lesion_mean"]["dice"])
    kind = "box ap" if "boxes" in scores.metrics else "ap"
    if all(row["ap"] is None for row in kept.values()):
        _log.info(
            "Step %d: the validation photos hold no lesion, so they choose no checkpoint.", step
        )
    else:
        _log.info("Step %d, validation %s in %%: %s; lesion mean Dice %s", step, kind, line, dice)
    classes = scores.metrics["classes"].items()
    if unmarked := [name for name, c in classes if c["recall"] == 0 and c["precision"] is None]:
        _log.warning(
            "The model marks no pixel as %s. If that lasts, lower the learning rate or add an "
            "overlap loss.",
            ", ".join(unmarked),
        )
    return kept
