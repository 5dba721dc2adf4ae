"""Streams photos through a source of predictions into the scorers, on every device and host."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from PIL.Image import Image

from drjax import hosts
from drjax._io.console import tracked
from drjax._io.threads import in_threads
from drjax.classes import is_disc, lesion_classes
from drjax.data.dataset import Sample
from drjax.data.images import Rgb
from drjax.data.overlap import among, group_of
from drjax.data.retina import NoRetinaError
from drjax.errors import DrjaxError
from drjax.inference.bundle import Provenance
from drjax.inference.postprocessing import Prediction
from drjax.metrics import Scorer
from drjax.metrics.boxes import BoxScorer
from drjax.metrics.undefined import mean
from drjax.reports.evaluation import PoorPhoto
from drjax.reports.pictures import comparison, outcomes

Predict = Callable[[Sample, Rgb], Prediction]

_WORST_DISEASED, _WORST_HEALTHY = 6, 2


@dataclasses.dataclass
class Scores:
    """What has been counted of some photos."""

    pixels: Scorer
    boxes: BoxScorer | None = None
    example: Image | None = None  # It shows the first photo.
    worst: list[PoorPhoto] = dataclasses.field(default_factory=list)

    def merged(self, later: Scores) -> Scores:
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
    samples: Sequence[Sample],
    classes: Sequence[str],
    predict: Predict,
    *,
    detailed: bool = True,
    min_overlap: float = 0.0,
) -> Scores:
    """Scores each photo once, in one process, and gives every process the total.

    `detailed=False` skips BF, lesion-level scores and the worst photos.
    """
    if not samples:
        raise DrjaxError("That split has no photos. Choose another with --split.")
    groups = group_of(samples)

    def score(index: int) -> Scores:
        sample, scores = samples[index], Scores(Scorer(classes, detailed, min_overlap))
        (image, truth), annotated = sample.read(), np.array(sample.annotated)
        try:
            found = predict(sample, image)
        except NoRetinaError as error:
            raise NoRetinaError(error.cause, sample.name) from error
        scores.pixels.add(
            sample.name, found.probabilities, found.masks, truth, annotated, group=groups[index]
        )
        if found.boxes is not None:
            scores.boxes = BoxScorer(classes)
            scores.boxes.add(*found.boxes, truth, annotated)
        if index == 0:
            scores.example = comparison(image, truth, found, classes)
        if detailed:
            lesions = [i for i, name in enumerate(classes) if annotated[i] and not is_disc(name)]
            picture = outcomes(image, truth, found.masks, lesions)
            scores.worst = [_rated(scores.pixels.rows()[0], [classes[i] for i in lesions], picture)]
        return scores

    ours = hosts.share(range(len(samples)))
    parts = in_threads(score, ours, threads=jax.local_device_count() + 1)
    nothing = Scores(Scorer(classes, detailed, min_overlap))
    total = functools.reduce(
        Scores.merged, tracked(parts, "Scoring", len(ours)) if detailed else parts, nothing
    )
    return functools.reduce(Scores.merged, hosts.gather(total))


def trained_on(samples: Sequence[Sample], training: Provenance) -> set[int]:
    """Returns the indices of the samples that a model learnt from, under any name or size."""
    return among(samples, training.training_photos, training.training_likenesses)


def validated_on(samples: Sequence[Sample], training: Provenance) -> set[int]:
    """Returns the indices of the samples that chose a model's checkpoint or thresholds."""
    return among(samples, training.validation_photos, training.validation_likenesses)


def false_lesions(rows: Sequence[dict[str, Any]], classes: Sequence[str]) -> dict[str, Any]:
    """Sums up the false lesions on healthy photos, from their rows of per_image.csv."""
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
