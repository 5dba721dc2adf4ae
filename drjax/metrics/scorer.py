"""Scores a stream of photos."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import ArrayLike, Bool, Float

from drjax.classes import lesion_classes
from drjax.metrics.bootstrap import PhotoRows, counts_of, intervals
from drjax.metrics.lesions import FROC_THRESHOLDS, check_min_overlap
from drjax.metrics.photo import Photo, PhotoCounts, count_photo, sweep_photo
from drjax.metrics.precision_recall import BINS
from drjax.metrics.summary import photo_row, summarise, summarise_lesions

# Blending tiles or resizing can leave a probability just outside [0, 1].
_ROUNDING = 0.01


class Scorer:
    """Takes photos one at a time, of any sizes, and keeps only their counts.

    Args:
        classes: the names of the masks; the background has none.
        detailed: False skips BF, lesion-level scores and intervals, which are then None.
        min_overlap: the share of a lesion that must be covered to find it; 0 is any overlap.

    Example:
        >>> probabilities, truth = np.array([[[0.9, 0.6, 0.1]]]), np.array([[[True, False, False]]])
        >>> scorer = Scorer(["MA"], detailed=False)
        >>> scorer.add("eye.jpg", probabilities, probabilities > 0.5, truth)
        >>> scorer.summary()["classes"]["MA"]["iou"], scorer.rows()[0]["MA_ap"]
        (0.5, 1.0)
    """

    def __init__(
        self, classes: Sequence[str], detailed: bool = True, min_overlap: float = 0.0
    ) -> None:
        check_min_overlap(min_overlap)
        self._classes, self._detailed, self._min_overlap = tuple(classes), detailed, min_overlap
        self._names: list[str] = []
        self._groups: list[Hashable | None] = []
        self._photos: list[PhotoCounts] = []
        self._histograms = np.zeros((len(self._classes), 2, BINS), np.int64)
        self._froc = np.zeros((len(self._classes), len(FROC_THRESHOLDS), 3), np.int64)

    def add(
        self,
        name: str,
        probabilities: Float[ArrayLike, "classes height width"],
        masks: Bool[ArrayLike, "classes height width"],
        truth: Bool[ArrayLike, "classes height width"],
        graded: Bool[ArrayLike, " classes"] | None = None,
        valid: Bool[ArrayLike, "height width"] | None = None,
        group: Hashable | None = None,
    ) -> None:
        """Counts a photo. `masks` are the model's own; by default everything counts.

        `graded` says which classes are annotated in it, and `valid` which pixels count.
        The intervals draw the photos of one `group`, such as a patient, together.
        """
        scores = np.asarray(probabilities, np.float32)
        photo = Photo(
            scores,
            np.asarray(masks, bool),
            np.asarray(truth, bool),
            np.ones(len(self._classes), bool) if graded is None else np.asarray(graded, bool),
            np.ones(scores.shape[1:], bool) if valid is None else np.asarray(valid, bool),
        )
        _check(name, photo, len(self._classes))
        counts, histograms = count_photo(
            photo, self._classes, detailed=self._detailed, min_overlap=self._min_overlap
        )
        self._names.append(name)
        self._groups.append(group)
        self._photos.append(counts)
        self._histograms += histograms
        if self._detailed:
            self._froc += sweep_photo(photo, self._classes, self._min_overlap)

    def replace_masks(
        self,
        index: int,
        masks: Bool[np.ndarray, "classes height width"],
        truth: Bool[np.ndarray, "classes height width"],
    ) -> None:
        """Counts other masks for a photo that is valid all over. Its probabilities' scores stay."""
        before = self._photos[index].classes
        annotated, valid = np.isin(self._classes, list(before)), np.ones(masks.shape[1:], bool)
        photo = Photo(np.zeros(masks.shape, np.float32), masks, truth, annotated, valid)
        counts, _ = count_photo(
            photo, self._classes, detailed=self._detailed, min_overlap=self._min_overlap
        )
        for name, new in counts.classes.items():
            scores = new.scores | {key: before[name].scores[key] for key in ("ap", "aupr11")}
            histogram = before[name].coarse_histogram
            counts.classes[name] = replace(new, scores=scores, coarse_histogram=histogram)
        self._photos[index] = counts

    def merge(self, other: Scorer) -> None:
        """Takes in what another thread or process has counted, after this one's photos."""
        self._names += other._names
        self._groups += other._groups
        self._photos += other._photos
        self._histograms += other._histograms
        self._froc += other._froc

    def counts(self) -> dict[str, PhotoRows]:
        """Returns, by class, what the bootstrap needs of each photo."""
        return {name: counts_of(self._photos, name) for name in self._classes}

    def summary(self) -> dict[str, Any]:
        """Returns the contents of metrics.json so far. docs/metrics.md lists the keys."""
        lesion_level = None
        if self._detailed:
            lesion_level = {
                name: summarise_lesions(self._photos, name, froc, self._min_overlap)
                for name, froc in zip(self._classes, self._froc, strict=True)
                if name in lesion_classes(self._classes)
            }
        pixel_level = summarise(self._photos, self._histograms, self._classes)
        groups = [object() if group is None else group for group in self._groups]
        spread = None
        if self._detailed and groups:
            spread = intervals(self.counts(), groups, pixel_level["classes"])
        return pixel_level | {"lesion_level": lesion_level, "intervals": spread}

    def rows(self) -> list[dict[str, Any]]:
        """Returns the rows of per_image.csv, in the order added."""
        return [
            {"file": name, **photo_row(counts, self._classes)}
            for name, counts in zip(self._names, self._photos, strict=True)
        ]


def _check(name: str, photo: Photo, classes: int) -> None:
    shape = photo.probabilities.shape
    if len(shape) != 3 or shape[0] != classes or 0 in shape:
        raise ValueError(f"{name}: probabilities must be [{classes}, height, width], not {shape}.")
    expected = {"masks": shape, "truth": shape, "annotated": shape[:1], "valid": shape[1:]}
    for field, wanted in expected.items():
        if (given := getattr(photo, field).shape) != wanted:
            argument = "graded" if field == "annotated" else field
            raise ValueError(f"{name}: {argument} must have shape {wanted}, not {given}.")
    low, high = photo.probabilities.min(), photo.probabilities.max()
    if not (low >= -_ROUNDING and high <= 1 + _ROUNDING):
        raise ValueError(f"{name}: probabilities must lie in [0, 1], not from {low} to {high}.")
