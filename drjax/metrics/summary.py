"""From the photos' counts to the contents of metrics.json and per_image.csv."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from jaxtyping import Int64

from drjax.classes import BACKGROUND, lesion_classes
from drjax.metrics.confusion import confusion_scores
from drjax.metrics.counts import class_scores
from drjax.metrics.lesions import FROC_THRESHOLDS, LesionCounts, sensitivity_at
from drjax.metrics.photo import ClassCounts, Histograms, PhotoCounts
from drjax.metrics.precision_recall import precision_recall_curve
from drjax.metrics.undefined import Score, count_defined, mean, mean_scores, ratio, weighted_mean

SCORES = ("ap", "aupr11", "iou", "dice", "precision", "recall", "bf")
_FALSE_PER_PHOTO = (1, 10)
# The whole FROC curve would make metrics.json a megabyte, so it keeps every so many points.
_FROC_STRIDE = 20


def summarise(
    photos: Sequence[PhotoCounts], histograms: Histograms, classes: Sequence[str]
) -> dict[str, Any]:
    """Returns the pixel scores of a set of photos, and how many photos stand behind them."""
    annotated = {name: _where_annotated(photos, name) for name in classes}
    per_photo = {name: [counts.scores for counts in annotated[name]] for name in classes}
    pooled = {name: _pooled(annotated[name], histograms[i]) for i, name in enumerate(classes)}
    return {
        "photos": len(photos),
        "classes": pooled,
        "lesion_mean": mean_scores([pooled[name] for name in lesion_classes(classes)], SCORES),
        "paper": _paper(photos, classes),
        "precision_recall": dict(
            zip(classes, map(precision_recall_curve, histograms), strict=True)
        ),
        "per_image_mean": {name: mean_scores(per_photo[name], SCORES) for name in classes},
        "photo_counts": {
            "classes": {name: _photos_behind(per_photo[name]) for name in classes},
            "paper": {
                "mean_bf": count_defined(mean(photo.six_way_bf) for photo in photos),
                "bf": {
                    name: count_defined(photo.six_way_bf[label] for photo in photos)
                    for label, name in enumerate((BACKGROUND, *classes))
                },
            },
        },
    }


def summarise_lesions(
    photos: Sequence[PhotoCounts],
    name: str,
    froc: Int64[np.ndarray, "thresholds 3"],
    min_overlap: float,
) -> dict[str, Any]:
    """Returns one class's lesion-level scores. `froc` is the sum of its `froc_counts`."""
    annotated = [counts.lesions for counts in _where_annotated(photos, name) if counts.lesions]
    lesions, found, false = np.array(annotated, np.int64).reshape(-1, 3).sum(0).tolist()
    # The points on both sides of each reading are kept, so that the curve passes through it.
    past = np.searchsorted(froc[:, 2], np.multiply(_FALSE_PER_PHOTO, len(annotated)), side="right")
    kept = np.r_[: len(froc) : _FROC_STRIDE, past - 1, past, len(froc)]
    kept = np.unique(kept.clip(0, len(froc) - 1))
    return {
        **{
            f"sensitivity_at_{n}": sensitivity_at(froc, len(annotated), n) for n in _FALSE_PER_PHOTO
        },
        "sensitivity": ratio(found, lesions),
        "false_per_photo": ratio(false, len(annotated)),
        "lesions": lesions,
        "photos": len(annotated),
        "min_overlap": float(min_overlap),
        "froc": {
            "thresholds": FROC_THRESHOLDS[kept].tolist(),
            "sensitivity": [ratio(count, lesions) for count in froc[kept, 1]],
            "false_per_photo": [ratio(count, len(annotated)) for count in froc[kept, 2]],
        },
    }


def photo_row(photo: PhotoCounts, classes: Sequence[str]) -> dict[str, Score]:
    """Returns one photo's scores; every photo has the same columns."""
    row: dict[str, Score] = {}
    for name in classes:
        counts = photo.classes.get(name)
        cells = dict(counts.scores) if counts else dict.fromkeys(SCORES)
        if name in lesion_classes(classes):
            lesions = counts.lesions if counts else None
            cells |= lesions._asdict() if lesions else dict.fromkeys(LesionCounts._fields)
        row |= {f"{name}_{key}": value for key, value in cells.items()}
    paper = _paper([photo], classes)
    return row | {key: paper[key] for key in ("global_accuracy", "mean_iou", "mean_bf")}


def _where_annotated(photos: Sequence[PhotoCounts], name: str) -> list[ClassCounts]:
    return [photo.classes[name] for photo in photos if name in photo.classes]


def _photos_behind(scores: Collection[dict[str, Score]]) -> dict[str, int]:
    defined = {key: count_defined(each[key] for each in scores) for key in SCORES}
    return {"graded": len(scores), **defined}


def _pooled(
    annotated: Sequence[ClassCounts], histogram: Int64[np.ndarray, "2 bins"]
) -> dict[str, Score]:
    overlap = np.reshape([counts.overlap for counts in annotated], (-1, 3)).sum(0, np.int64)
    return class_scores(histogram, overlap) | {"bf": mean(each.scores["bf"] for each in annotated)}


def _paper(photos: Sequence[PhotoCounts], classes: Sequence[str]) -> dict[str, Any]:
    names = (BACKGROUND, *classes)
    confusion = sum((photo.confusion for photo in photos), np.zeros((len(names),) * 2, np.int64))
    scores = confusion_scores(confusion, names)
    class_bf = [mean(photo.six_way_bf[label] for photo in photos) for label in range(len(names))]
    for name, bf in zip(names, class_bf, strict=True):
        scores["classes"][name]["bf"] = bf
    return scores | {
        "mean_bf": mean(mean(photo.six_way_bf) for photo in photos),
        "weighted_bf": weighted_mean(class_bf, confusion.sum(axis=1)),
        "labels": list(names),
        "confusion": confusion.tolist(),
    }
