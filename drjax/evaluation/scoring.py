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
from drjax.inference.findings import Prediction, among_marks, lesions_in, spots_of
from drjax.measures.camera_marks import CameraMark, Sighting, find_marks, thumbnail
from drjax.metrics import Scorer
from drjax.metrics.boxes import BoxScorer
from drjax.metrics.undefined import mean
from drjax.reports.evaluation import PoorPhoto
from drjax.reports.pictures import comparison, outcomes
from drjax.runtime import photo_threads

Predict = Callable[[Sample, Rgb], Prediction]

_WORST_DISEASED, _WORST_HEALTHY = 6, 2


@dataclasses.dataclass
class Scores:
    """What has been counted of some photos."""

    pixels: Scorer
    boxes: BoxScorer | None = None
    example: Image | None = None  # It shows the first photo.
    worst: list[PoorPhoto] = dataclasses.field(default_factory=list)
    camera_marks: list[CameraMark] = dataclasses.field(default_factory=list)
    # Each photo's packed prediction, with the thumbnail that camera marks need.
    found: list[dict[str, Any]] = dataclasses.field(default_factory=list)

    def merge(self, later: Scores) -> Scores:
        """Takes in the scores of later photos, and returns itself."""
        self.pixels.merge(later.pixels)
        if self.boxes and later.boxes:
            self.boxes.merge(later.boxes)
        self.boxes, self.example = self.boxes or later.boxes, self.example or later.example
        self.found += later.found
        return self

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
    camera_marks: bool = False,
) -> Scores:
    """Scores each photo once, in one process, and gives every process the total.

    `detailed=False` skips BF, lesion-level scores and the worst photos. `camera_marks` needs it.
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
            scores.found = [found.packed() | {"thumbnail": thumbnail(image)}]
        return scores

    ours = hosts.share(range(len(samples)))
    threads = photo_threads(jax.local_device_count() + 1)
    parts = in_threads(score, ours, threads)
    nothing = Scores(Scorer(classes, detailed, min_overlap))
    own = functools.reduce(
        Scores.merge, tracked(parts, "Scoring", len(ours)) if detailed else parts, nothing
    )
    total = functools.reduce(Scores.merge, hosts.gather(own))
    if camera_marks:
        _leave_out_camera_marks(total, samples, classes, threads)
    if detailed:
        show = functools.partial(_poor_photo, total, samples, classes)
        total.worst = list(in_threads(show, _worst(total.pixels.rows(), samples, classes), threads))
    return total


def _leave_out_camera_marks(
    scores: Scores, samples: Sequence[Sample], classes: Sequence[str], threads: int
) -> None:
    """Finds the marks as `predict` does, and counts the masks that had any again."""
    lesions = list(map(lesions_in, scores.found))
    sightings = [
        Sighting(sample.size, spots_of(own), functools.partial(packed.__getitem__, "thumbnail"))
        for sample, own, packed in zip(samples, lesions, scores.found, strict=True)
    ]
    scores.camera_marks = marks = find_marks(sightings)

    def count_again(index: int) -> None:
        sample = samples[index]
        if among_marks(lesions[index], sample.size, marks):
            masks = Prediction.unpacked(scores.found[index]).without(marks, classes).masks
            scores.pixels.replace_masks(index, masks, sample.read_masks(sample.size))

    list(in_threads(count_again, range(len(samples)), threads))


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


def _lesion_indices(sample: Sample, classes: Sequence[str]) -> list[int]:
    return [i for i, name in enumerate(classes) if sample.annotated[i] and not is_disc(name)]


def _worst(
    rows: Sequence[dict[str, Any]], samples: Sequence[Sample], classes: Sequence[str]
) -> list[tuple[int, PoorPhoto]]:
    """Picks the diseased photos with the lowest Dice, and the healthy with the most false marks."""
    rated = [
        (index, _rated(row, [classes[i] for i in _lesion_indices(samples[index], classes)]))
        for index, row in enumerate(rows)
    ]
    diseased = [each for each in rated if each[1].dice is not None]
    healthy = [each for each in rated if each[1].dice is None and each[1].false]
    diseased.sort(key=lambda each: each[1].dice or 0)
    healthy.sort(key=lambda each: -each[1].false)
    return diseased[:_WORST_DISEASED] + healthy[:_WORST_HEALTHY]


def _rated(row: dict[str, Any], classes: Sequence[str]) -> PoorPhoto:
    lesions, found, false = (
        sum(row[f"{name}_{key}"] for name in classes) for key in ("lesions", "found", "false")
    )
    dice = mean(row[f"{name}_dice"] for name in classes) if lesions else None
    return PoorPhoto(row["file"], dice, lesions - found, false, b"")


def _poor_photo(
    scores: Scores, samples: Sequence[Sample], classes: Sequence[str], rated: tuple[int, PoorPhoto]
) -> PoorPhoto:
    """Gives a rated photo its picture."""
    index, photo = rated
    found = Prediction.unpacked(scores.found[index]).without(scores.camera_marks, classes)
    lesions = _lesion_indices(samples[index], classes)
    return photo._replace(picture=outcomes(*samples[index].read(), found.masks, lesions))
