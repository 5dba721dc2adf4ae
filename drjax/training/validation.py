"""Scores a network on the validation photos while it trains, and fits its postprocessing there."""

import logging
from pathlib import Path
from typing import Any

import numpy as np

from drjax import hosts
from drjax._io.threads import in_threads
from drjax.classes import is_disc
from drjax.config import Calibration
from drjax.data.dataset import Sample
from drjax.evaluation.scoring import Scores, score_photos
from drjax.inference import confidence
from drjax.inference.bundle import Bundle, Card
from drjax.inference.predictor import Predictor
from drjax.models.pretrained import Variables
from drjax.reports.pictures import save_picture
from drjax.reports.tables import percent
from drjax.tasks import scoring_task
from drjax.training.checkpoints import Checkpoints
from drjax.training.photos import RunPhotos

_log = logging.getLogger(__name__)
PICTURE = "validation.png"


class Validator:
    """Scores as `evaluate` does, but without the CRF and the slower metrics."""

    def __init__(
        self, photos: RunPhotos, card: Card, checkpoints: Checkpoints, folder: Path
    ) -> None:
        self.photos, self.card, self.checkpoints, self.folder = photos, card, checkpoints, folder
        self.task = scoring_task(card.model, card.classes)

    def predictor(self, variables: Variables) -> Predictor:
        return Predictor(Bundle(self.card, variables), self.task, crf=False)

    def __call__(self, step: int, variables: Variables) -> dict[str, Any]:
        """Keeps the best variables with their picture, and returns the scores to log."""
        scores = _scores(self.photos, self.predictor(variables))
        rank = self.task.rank(scores.metrics)
        if rank is not None:
            self.checkpoints.offer_best(step, variables, rank)
        if self.checkpoints.best_step in (step, None) and scores.example and hosts.is_main():
            save_picture(scores.example, self.folder / PICTURE)
        return {"score": rank, **_report(step, scores)}


def _scores(photos: RunPhotos, predictor: Predictor) -> Scores:
    classes = photos.dataset.classes
    return score_photos(photos.validation, classes, lambda _, x: predictor(x), detailed=False)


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


_RANGE = (0.05, 0.95)
# A few photos can't tell apart thresholds whose Dice is this close.
_AS_GOOD = 0.99


def fit_thresholds(photos: RunPhotos, predictor: Predictor) -> dict[str, float] | None:
    """Picks, of the thresholds with nearly the best Dice, the nearest to 0.5.

    A class without hits gets none.
    """
    if not predictor.task.has_thresholds:
        _log.info("A softmax marks each pixel's likeliest class, so no threshold is fitted.")
        return None
    if not photos.validation:
        _log.warning("There are no validation photos to fit thresholds on.")
        return None
    metrics = _scores(photos, predictor).metrics
    fitted = {}
    for name, curve in metrics["precision_recall"].items():
        thresholds = np.array(curve["thresholds"])
        precision, recall = np.nan_to_num(np.array([curve["precision"], curve["recall"]], float))
        dice = 2 * precision * recall / np.maximum(precision + recall, 1e-12)
        dice[(thresholds < _RANGE[0]) | (thresholds > _RANGE[1])] = 0
        if dice.any():
            good = thresholds[dice >= _AS_GOOD * dice.max()]
            fitted[name] = float(good[np.abs(good - 0.5).argmin()])
    listed = ", ".join(f"{name} {value:g}" for name, value in fitted.items())
    _log.info("Thresholds fitted on %d validation photos: %s.", metrics["photos"], listed or "none")
    return fitted


def fit_calibration(photos: RunPhotos, predictor: Predictor) -> dict[str, Calibration]:
    """Fits each lesion class's chances. A mark is true if it touches a lesion of its class."""
    classes = photos.dataset.classes

    def checked(sample: Sample) -> list[tuple[str, np.ndarray, bool]]:
        image, truth = sample.read()
        found = predictor(image)
        features = confidence.features_of(found.lesions, found.pixel_area)
        rows = []
        for lesion, own in zip(found.lesions, features, strict=True):
            index = classes.index(lesion.name)
            if sample.annotated[index] and not is_disc(lesion.name):
                is_true = truth[index][lesion.window][found.pixels_of(lesion, classes)].any()
                rows.append((lesion.name, own, is_true))
        return rows

    ours = list(in_threads(checked, hosts.share(photos.validation), predictor.threads))
    rows = [row for part in hosts.gather(ours) for photo in part for row in photo]
    fitted = {}
    for name in classes:
        if own := [row[1:] for row in rows if row[0] == name]:
            fitted[name] = confidence.fit(*map(np.array, zip(*own, strict=True)))
    _log.info("Calibrated the confidence on %d marks in the validation photos.", len(rows))
    return fitted
