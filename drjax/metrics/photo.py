"""Everything that is counted on one photo."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float32, Int32, Int64, Shaped, UInt8

from drjax.classes import lesion_classes, precedence
from drjax.metrics.boundary import bf_of_masks
from drjax.metrics.counts import Counts, class_scores, count_pixels
from drjax.metrics.lesions import FROC_THRESHOLDS, LesionCounts, froc_counts, lesion_counts
from drjax.metrics.precision_recall import (
    BINS,
    coarse_edges,
)
from drjax.metrics.undefined import Score

Histograms = Int64[np.ndarray, "classes 2 bins"]

_LARGEST_CHUNK, _SMALLEST_CHUNK = 1 << 20, 1 << 14


@dataclass(frozen=True)
class Photo:
    """A photo's predictions and truth, on the host."""

    probabilities: Float32[np.ndarray, "classes height width"]
    masks: Bool[np.ndarray, "classes height width"]
    truth: Bool[np.ndarray, "classes height width"]
    annotated: Bool[np.ndarray, " classes"]
    valid: Bool[np.ndarray, "height width"]


@dataclass(frozen=True)
class ClassCounts:
    """One annotated class in one photo."""

    overlap: tuple[int, ...]  # Its pixels in both masks, in the predicted and in the true one.
    scores: dict[str, Score]
    coarse_histogram: Int32[np.ndarray, "2 edges"]
    lesions: LesionCounts | None


@dataclass(frozen=True)
class PhotoCounts:
    """The 20 kB kept of a photo; all scores but the pooled curves follow from it."""

    classes: dict[str, ClassCounts]
    confusion: Int64[np.ndarray, "labels labels"]
    six_way_bf: tuple[Score, ...]


def count_photo(
    photo: Photo, classes: Sequence[str], *, detailed: bool, min_overlap: float
) -> tuple[PhotoCounts, Histograms]:
    """Returns the photo's counts, and its histograms, which are too large to keep with them."""
    total = Counts(
        np.zeros((len(classes) + 1,) * 2, int), np.zeros((len(classes), 2, BINS), int), 0
    )
    labels = []
    for *arrays, valid in _chunks(photo.probabilities, photo.masks, photo.truth, photo.valid):
        is_valid = photo.annotated[:, None] & valid
        counts, *pair = count_pixels(*arrays, is_valid, precedence(classes))
        total += counts
        labels.append(pair)
    histograms, overlaps = np.asarray(total.histograms), np.asarray(total.overlaps)

    per_class = {}
    for index in np.flatnonzero(photo.annotated).tolist():
        bf = lesions = None
        if detailed:
            mask, truth = photo.masks[index] & photo.valid, photo.truth[index] & photo.valid
            bf = bf_of_masks(mask, truth)
            if classes[index] in lesion_classes(classes):
                lesions = lesion_counts(mask, truth, min_overlap=min_overlap)
        per_class[classes[index]] = ClassCounts(
            overlap=tuple(overlaps[index].tolist()),
            scores=class_scores(histograms[index], overlaps[index]) | {"bf": bf},
            coarse_histogram=np.add.reduceat(histograms[index], coarse_edges(), 1).astype(np.int32),
            lesions=lesions,
        )
    six_way_bf: tuple[Score, ...] = (None,) * (len(classes) + 1)
    # With no class annotated, the whole photo would count as background found.
    if detailed and photo.annotated.any():
        predicted, true = map(np.concatenate, zip(*labels, strict=True))
        six_way_bf = _six_way_bf(predicted, true, photo.valid, len(six_way_bf))
    return PhotoCounts(per_class, np.asarray(total.confusion), six_way_bf), histograms


def sweep_photo(
    photo: Photo, classes: Sequence[str], min_overlap: float
) -> Int64[np.ndarray, "classes thresholds 3"]:
    """Returns the `froc_counts` of each annotated lesion class, and zeros for the other classes."""
    counts = np.zeros((len(classes), len(FROC_THRESHOLDS), 3), np.int64)
    for index in np.flatnonzero(photo.annotated).tolist():
        if classes[index] in lesion_classes(classes):
            maps = photo.probabilities[index], photo.truth[index], photo.valid
            counts[index] = froc_counts(*maps, min_overlap=min_overlap)
    return counts


def _six_way_bf(
    predicted: UInt8[np.ndarray, " padded"],
    true: UInt8[np.ndarray, " padded"],
    valid: Bool[np.ndarray, "height width"],
    labels: int,
) -> tuple[Score, ...]:
    predicted, true = (each[: valid.size].reshape(valid.shape) for each in (predicted, true))
    predicted[~valid] = true[~valid] = labels
    return tuple(bf_of_masks(predicted == label, true == label) for label in range(labels))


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
