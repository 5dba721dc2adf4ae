"""Streams photos through a source of predictions into the scorers."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from PIL.Image import Image

from drjax.data.builders import Record
from drjax.data.dataset import Dataset
from drjax.data.images import Rgb
from drjax.errors import DrjaxError
from drjax.metrics import Scorer
from drjax.metrics.boxes import BoxScorer
from drjax.reports.pictures import comparison
from drjax.tasks.base import Prediction

# From a photo's name and pixels to its prediction.
Predict = Callable[[str, Rgb], Prediction]


class Scores(NamedTuple):
    metrics: dict[str, Any]
    rows: list[dict[str, Any]]
    example: Image  # Of the first photo.


def score_photos(
    dataset: Dataset,
    records: Iterable[Record],
    predict: Predict,
    *,
    detailed: bool = True,
    min_overlap: float = 0.0,
) -> Scores:
    """Holds one native photo at a time. `detailed=False` skips BF and lesion-level scores."""
    pixels, boxes = Scorer(dataset.classes, detailed, min_overlap), BoxScorer(dataset.classes)
    example, has_boxes = None, False
    for record in records:
        frame = dataset.read(record)
        truth, prediction = frame.planes(), predict(record.name, frame.image)
        if np.isnan(prediction.probabilities.max()):
            raise DrjaxError(f"The model's output on {record.name} is not finite: it has diverged.")
        pixels.add(record.name, prediction.probabilities, prediction.masks, truth, dataset.graded)
        if prediction.boxes is not None:
            boxes.add(*prediction.boxes, truth, dataset.graded)
            has_boxes = True
        example = example or comparison(frame.image, truth, prediction, dataset.classes)
        del prediction  # Or two photos' probabilities would be held at once.
    if example is None:
        raise DrjaxError("That split has no photos. Choose another with --split.")
    metrics = pixels.summary() | ({"boxes": boxes.summary()} if has_boxes else {})
    return Scores(metrics, pixels.rows(), example)
