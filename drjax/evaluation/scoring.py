"""Streams photos through a source of predictions into the scorers."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL.Image import Image

from drjax.classes import lesion_classes
from drjax.data.builders import Record
from drjax.data.dataset import Dataset
from drjax.data.images import Rgb
from drjax.data.retina import NoRetinaError
from drjax.errors import DrjaxError
from drjax.inference.prediction import Prediction
from drjax.metrics import Scorer
from drjax.metrics.boxes import BoxScorer
from drjax.reports.pictures import comparison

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
    example, has_boxes, healthy = None, False, []
    for index, record in enumerate(records):
        healthy += [index] * record.lesion_free
        frame, graded = dataset.read(record), np.array(record.graded)
        try:
            truth, prediction = frame.planes(), predict(record.name, frame.image)
        except NoRetinaError as error:
            raise DrjaxError(f"No retina was found in {record.name}: {error}.") from error
        pixels.add(record.name, prediction.probabilities, prediction.masks, truth, graded)
        if prediction.boxes is not None:
            boxes.add(*prediction.boxes, truth, graded)
            has_boxes = True
        example = example or comparison(frame.image, truth, prediction, dataset.classes)
        del prediction  # Or two photos' probabilities would be held at once.
    if example is None:
        raise DrjaxError("That split has no photos. Choose another with --split.")
    metrics = pixels.summary() | ({"boxes": boxes.summary()} if has_boxes else {})
    rows = pixels.rows()
    if detailed and healthy:
        metrics["lesion_free"] = _false_lesions([rows[index] for index in healthy], dataset.classes)
    return Scores(metrics, rows, example)


def _false_lesions(rows: list[dict[str, Any]], classes: Sequence[str]) -> dict[str, Any]:
    counts = [sum(row[f"{name}_false"] for name in lesion_classes(classes)) for row in rows]
    return {
        "photos": len(rows),
        "median_false_lesions": float(np.median(counts)),
        "mean_false_lesions": float(np.mean(counts)),
    }
