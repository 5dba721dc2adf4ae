"""Scores of detected boxes against the boxes that bound the regions of the masks."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from drjax.classes import lesion_classes
from drjax.metrics.undefined import mean, ratio
from drjax.ops.boxes import paint_boxes, paired_iou, region_boxes

_HIT_IOU = 0.5
_RECALL_LEVELS = np.linspace(0, 1, 101)


def match_detections(
    boxes: Float[np.ndarray, "boxes 4"],
    scores: Float[np.ndarray, " boxes"],
    true_boxes: Float[np.ndarray, "truths 4"],
) -> Bool[np.ndarray, " boxes"]:
    """Says which detections hit. Best first, each claims the free true box it overlaps most.

    A claim needs an IoU of 0.5, so a second detection of one lesion is a false one.
    """
    hits = np.zeros(len(boxes), bool)
    # Reversed, because COCO's evaluation gives a tie in overlap to the later true box.
    free = np.asarray(true_boxes, np.float64)[::-1]
    for index in np.argsort(-scores, kind="stable"):
        if len(free) == 0:
            break
        overlaps = paired_iou(boxes[index].astype(np.float64), free)
        if overlaps.max() >= _HIT_IOU:
            hits[index] = True
            free = np.delete(free, overlaps.argmax(), axis=0)
    return hits


def box_average_precision(
    scores: Float[np.ndarray, " boxes"], hits: Bool[np.ndarray, " boxes"], true_count: int
) -> float | None:
    """Averages the best precision at or beyond each of 101 recall levels, as COCO does.

    Every detection counts, however many a photo has. Undefined without true boxes.

    >>> round(box_average_precision(np.array([0.9, 0.8]), np.array([False, True]), 1), 3)
    0.5
    """
    if true_count == 0:
        return None
    found = np.cumsum(hits[np.argsort(-scores, kind="stable")])
    precision = np.append(found / np.arange(1, len(found) + 1), 0)
    envelope = np.maximum.accumulate(precision[::-1])[::-1]
    return float(envelope[np.searchsorted(found / true_count, _RECALL_LEVELS)].mean())


class BoxScorer:
    """Pools box scores over photos, class by class.

    `ap` is average precision at IoU 0.5. `iou` compares the area that the boxes scored at least
    `threshold` cover with the area that the true boxes cover.
    """

    def __init__(self, classes: Sequence[str], threshold: float = 0.5) -> None:
        self.classes = tuple(classes)
        self.threshold = threshold
        self._tallies = [_Tally() for _ in self.classes]

    def add(
        self,
        boxes: Float[np.ndarray, "boxes 4"],
        scores: Float[np.ndarray, " boxes"],
        labels: Int[np.ndarray, " boxes"],
        truth: Bool[np.ndarray, "classes height width"],
        annotated: Bool[np.ndarray, " classes"],
    ) -> None:
        """Counts one photo, with `boxes` in its masks' pixels. Unannotated classes are left out."""
        boxes, scores, labels = np.asarray(boxes), np.asarray(scores), np.asarray(labels)
        per_class = list(zip(self._tallies, truth, annotated, strict=True))
        for label, (tally, mask, is_annotated) in enumerate(per_class, start=1):
            if is_annotated:
                own = labels == label
                tally.add(boxes[own], scores[own], mask, self.threshold)

    def merge(self, other: BoxScorer) -> None:
        """Takes in what another thread or process has counted."""
        for ours, theirs in zip(self._tallies, other._tallies, strict=True):
            for name, value in vars(theirs).items():
                setattr(ours, name, getattr(ours, name) + value)

    def summary(self) -> dict[str, Any]:
        """Scores as fractions, ready for JSON, with None where undefined.

        `mean_iou` is over all defined classes; `lesion_mean` leaves out the optic disc.
        """
        classes = {
            name: tally.summary() for name, tally in zip(self.classes, self._tallies, strict=True)
        }
        lesions = [classes[name] for name in lesion_classes(self.classes)]
        return {
            "classes": classes,
            "lesion_mean": {key: mean(scores[key] for scores in lesions) for key in ("ap", "iou")},
            "mean_iou": mean(scores["iou"] for scores in classes.values()),
            "threshold": self.threshold,
        }


@dataclass
class _Tally:
    """What one class has gathered so far."""

    scores: list[float] = field(default_factory=list)
    hits: list[bool] = field(default_factory=list)
    photos: int = 0
    true_boxes: int = 0
    called_boxes: int = 0
    intersection: int = 0
    union: int = 0

    def add(
        self,
        boxes: Float[np.ndarray, "boxes 4"],
        scores: Float[np.ndarray, " boxes"],
        mask: Bool[np.ndarray, "height width"],
        threshold: float,
    ) -> None:
        true_boxes, _ = region_boxes(mask[None])
        called_boxes = boxes[scores >= threshold]
        self.scores += scores.tolist()
        self.hits += match_detections(boxes, scores, true_boxes).tolist()
        self.photos += 1
        self.true_boxes += len(true_boxes)
        self.called_boxes += len(called_boxes)
        shape = (mask.shape[0], mask.shape[1])
        true_area, called_area = _covered(true_boxes, shape), _covered(called_boxes, shape)
        self.intersection += int(np.count_nonzero(true_area & called_area))
        self.union += int(np.count_nonzero(true_area | called_area))

    def summary(self) -> dict[str, Any]:
        scores, hits = np.array(self.scores), np.array(self.hits, bool)
        return {
            "ap": box_average_precision(scores, hits, self.true_boxes),
            "iou": ratio(self.intersection, self.union),
            "true_boxes": self.true_boxes,
            "predicted_boxes": self.called_boxes,
            "photos": self.photos,
        }


def _covered(
    boxes: Float[np.ndarray, "boxes 4"], shape: tuple[int, int]
) -> Bool[np.ndarray, "height width"]:
    count = len(boxes)
    return paint_boxes(boxes, np.ones(count, np.float32), np.ones(count, int), 1, shape)[0] > 0
