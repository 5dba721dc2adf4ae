"""Everything that is counted on one photo."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float32, Int32, Int64, Shaped

from drjax.classes import lesion_classes, precedence
from drjax.metrics.boundary import bf_of_masks
from drjax.metrics.confusion import confusion_matrix, overlap_scores
from drjax.metrics.lesions import FROC_THRESHOLDS, LesionCounts, froc_counts, lesion_counts
from drjax.metrics.precision_recall import (
    BINS,
    aupr11,
    average_precision,
    coarse_edges,
    score_histogram,
)
from drjax.metrics.six_way import six_way_labels
from drjax.metrics.undefined import Score

Histograms = Int64[np.ndarray, "classes 2 bins"]

_LARGEST_CHUNK, _SMALLEST_CHUNK = 1 << 20, 1 << 14


@dataclass(frozen=True)
class Photo:
    """A photo's predictions and truth, on the host."""

    probabilities: Float32[np.ndarray, "classes height width"]
    masks: Bool[np.ndarray, "classes height width"]
    truth: Bool[np.ndarray, "classes height width"]
    graded: Bool[np.ndarray, " classes"]
    valid: Bool[np.ndarray, "height width"]


@dataclass(frozen=True)
class ClassCounts:
    """One graded class in one photo."""

    hits: int
    predicted: int
    true: int
    ap: Score
    aupr11: Score
    bf: Score
    coarse_histogram: Int32[np.ndarray, "2 edges"]
    lesions: LesionCounts | None

    def scores(self) -> dict[str, Score]:
        overlap = overlap_scores(self.hits, self.predicted, self.true)
        return {"ap": self.ap, "aupr11": self.aupr11, **overlap, "bf": self.bf}


@dataclass(frozen=True)
class PhotoCounts:
    """The 20 kB kept of a photo; all scores but the pooled curves follow from it."""

    classes: dict[str, ClassCounts]
    confusion: Int64[np.ndarray, "labels labels"]
    six_way_bf: tuple[Score, ...]


def count_photo(
    photo: Photo, classes: Sequence[str], *, detailed: bool, min_overlap: float
) -> tuple[PhotoCounts, Histograms]:
    """The photo's counts, and apart from them its histograms, which are too large to keep."""
    histograms = np.zeros((len(classes), 2, BINS), np.int64)
    per_class = {}
    for index in np.flatnonzero(photo.graded).tolist():
        probabilities = photo.probabilities[index]
        mask, truth = photo.masks[index] & photo.valid, photo.truth[index] & photo.valid
        for chunk in _chunks(probabilities, truth, photo.valid):
            histograms[index] += np.asarray(score_histogram(*chunk))
        lesions = None
        if detailed and classes[index] in lesion_classes(classes):
            lesions = lesion_counts(mask, truth, min_overlap=min_overlap)
        per_class[classes[index]] = ClassCounts(
            hits=int(np.count_nonzero(mask & truth)),
            predicted=int(np.count_nonzero(mask)),
            true=int(np.count_nonzero(truth)),
            ap=average_precision(histograms[index]),
            aupr11=aupr11(histograms[index]),
            bf=bf_of_masks(mask, truth) if detailed else None,
            coarse_histogram=np.add.reduceat(histograms[index], coarse_edges(), 1).astype(np.int32),
            lesions=lesions,
        )
    return PhotoCounts(per_class, *_count_six_way(photo, classes, detailed)), histograms


def sweep_photo(
    photo: Photo, classes: Sequence[str], min_overlap: float
) -> Int64[np.ndarray, "classes thresholds 3"]:
    """Returns the `froc_counts` of each graded lesion class, and zeros for the other classes."""
    counts = np.zeros((len(classes), len(FROC_THRESHOLDS), 3), np.int64)
    for index in np.flatnonzero(photo.graded).tolist():
        if classes[index] in lesion_classes(classes):
            planes = photo.probabilities[index], photo.truth[index], photo.valid
            counts[index] = froc_counts(*planes, min_overlap=min_overlap)
    return counts


def _count_six_way(
    photo: Photo, classes: Sequence[str], detailed: bool
) -> tuple[Int64[np.ndarray, "labels labels"], tuple[Score, ...]]:
    labels = len(classes) + 1
    confusion = np.zeros((labels, labels), np.int64)
    # With no class graded, every pixel would count as background called right.
    if not photo.graded.any():
        return confusion, (None,) * labels
    label_chunks = []
    for *planes, valid in _chunks(photo.probabilities, photo.masks, photo.truth, photo.valid):
        pair = six_way_labels(*planes, photo.graded, precedence(classes))
        confusion += np.asarray(confusion_matrix(*pair, valid, num_classes=labels))
        label_chunks.append(pair)
    if not detailed:
        return confusion, (None,) * labels
    predicted, truth = (
        np.concatenate(chunks)[: photo.valid.size].reshape(photo.valid.shape)
        for chunks in zip(*label_chunks, strict=True)
    )
    predicted[~photo.valid] = truth[~photo.valid] = labels
    return confusion, tuple(bf_of_masks(predicted == k, truth == k) for k in range(labels))


def _chunks(
    *arrays: Shaped[np.ndarray, "... height width"],
) -> Iterator[list[Shaped[np.ndarray, "... chunk"]]]:
    """Cuts the pixels into zero-padded pieces of a few lengths, so new sizes compile nothing."""
    flat = [array.reshape(*array.shape[:-2], -1) for array in arrays]
    pixels = flat[0].shape[-1]
    length = min(max(1 << (pixels - 1).bit_length(), _SMALLEST_CHUNK), _LARGEST_CHUNK)
    for start in range(0, pixels, length):
        pieces = [array[..., start : start + length] for array in flat]
        if (missing := start + length - pixels) > 0:
            pieces = [np.pad(p, [(0, 0)] * (p.ndim - 1) + [(0, missing)]) for p in pieces]
        yield pieces
