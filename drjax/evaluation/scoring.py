"""Streams photos through a source of predictions into the scorers, on every device and host."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from PIL.Image import Image

from drjax import hosts
from drjax.classes import is_disc, lesion_classes
from drjax.console import tracked
from drjax.data.builders import Record
from drjax.data.dataset import Dataset
from drjax.data.groups import group_of
from drjax.data.images import Rgb
from drjax.data.retina import NoRetinaError
from drjax.errors import DrjaxError
from drjax.inference.prediction import Prediction
from drjax.metrics import Scorer
from drjax.metrics.boxes import BoxScorer
from drjax.metrics.undefined import mean
from drjax.parallel import in_threads
from drjax.reports.evaluation import PoorPhoto
from drjax.reports.pictures import comparison, outcomes

Predict = Callable[[Record, Rgb], Prediction]

_WORST_DISEASED, _WORST_HEALTHY = 6, 2


@dataclasses.dataclass
class Scores:
    """What has been counted of some photos."""

    pixels: Scorer
    boxes: BoxScorer | None = None
    example: Image | None = None  # Of the first photo.
    worst: list[PoorPhoto] = dataclasses.field(default_factory=list)

    def merged(self, later: "Scores") -> "Scores":
        self.pixels.merge(later.pixels)
        if self.boxes and later.boxes:
            self.boxes.merge(later.boxes)
        photos = self.worst + later.worst
        diseased = sorted((p for p in photos if p.dice is not None), key=lambda p: p.dice or 0)
        healthy = sorted((p for p in photos if p.dice is None and p.false), key=lambda p: -p.false)
        worst = diseased[:_WORST_DISEASED] + healthy[:_WORST_HEALTHY]
        return Scores(self.pixels, self.boxes or later.boxes, self.example or later.example, worst)

    @functools.cached_property
    def metrics(self) -> dict[str, Any]:
        return self.pixels.summary() | ({"boxes": self.boxes.summary()} if self.boxes else {})


def score_photos(
    dataset: Dataset,
    records: Sequence[Record],
    predict: Predict,
    *,
    detailed: bool = True,
    min_overlap: float = 0.0,
) -> Scores:
    """Each photo is scored once, by one process, and every process gets the total.

    `detailed=False` skips BF, lesion-level scores and the worst photos.
    """
    if not records:
        raise DrjaxError("That split has no photos. Choose another with --split.")
    classes, groups = dataset.classes, group_of(records)

    def score(index: int) -> Scores:
        record, scores = records[index], Scores(Scorer(classes, detailed, min_overlap))
        frame, graded = dataset.read(record), np.array(record.graded)
        try:
            truth, found = frame.planes(), predict(record, frame.image)
        except NoRetinaError as error:
            raise NoRetinaError(error.cause, record.name) from error
        scores.pixels.add(
            record.name, found.probabilities, found.masks, truth, graded, group=groups[index]
        )
        if found.boxes is not None:
            scores.boxes = BoxScorer(classes)
            scores.boxes.add(*found.boxes, truth, graded)
        if index == 0:
            scores.example = comparison(frame.image, truth, found, classes)
        if detailed:
            planes = [i for i, name in enumerate(classes) if graded[i] and not is_disc(name)]
            picture = outcomes(frame.image, truth, found.masks, planes)
            scores.worst = [_rated(scores.pixels.rows()[0], [classes[i] for i in planes], picture)]
        return scores

    ours = hosts.share(range(len(records)))
    parts = in_threads(score, ours, threads=jax.local_device_count() + 1)
    nothing = Scores(Scorer(classes, detailed, min_overlap))
    total = functools.reduce(
        Scores.merged, tracked(parts, "Scoring", len(ours)) if detailed else parts, nothing
    )
    return functools.reduce(Scores.merged, hosts.gather(total))


def false_lesions(rows: Sequence[dict[str, Any]], classes: Sequence[str]) -> dict[str, Any]:
    """On photos without any, from their rows of per_image.csv."""
    counts = [sum(row[f"{name}_false"] for name in lesion_classes(classes)) for row in rows]
    return {
        "photos": len(rows),
        "median_false_lesions": float(np.median(counts)),
        "mean_false_lesions": float(np.mean(counts)),
    }


def _rated(row: dict[str, Any], classes: Sequence[str], picture: bytes) -> PoorPhoto:
    lesions, found, false = (
        sum(row[f"{name}_{key}"] for name in classes) for key in ("lesions", "found", "false")
    )
    dice = mean(row[f"{name}_dice"] for name in classes) if lesions else None
    return PoorPhoto(row["file"], dice, lesions - found, false, picture)
