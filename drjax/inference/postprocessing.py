"""Turns a network's outputs on a view into masks and lesions on the photo."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from drjax.classes import is_disc
from drjax.data.images import Masks
from drjax.data.views import View
from drjax.inference.bundle import Card
from drjax.ops.boxes import paint_boxes, pixel_edges
from drjax.ops.regions import label_pixels, region_bounds
from drjax.tasks.detection import Boxes
from drjax.tasks.heads import HEADS, Head, Logits, Marked

Probabilities = Float[np.ndarray, "classes height width"]


class Lesion(NamedTuple):
    """An 8-connected region of a mask, or a detector's box. The optic disc is one too.

    Positions are in pixels from the photo's top left corner, as a viewer shows it.
    """

    name: str  # The class's name.
    x: float
    y: float
    box: tuple[int, int, int, int]  # Left, top, right and bottom; the last two lie just outside.
    area: int
    confidence: float


@dataclasses.dataclass(frozen=True)
class Prediction:
    """What a model finds in a photo. Its probabilities are large, so they are made on request."""

    masks: Masks
    make_probabilities: Callable[[], Probabilities]
    lesions: Sequence[Lesion] = ()
    boxes: Boxes | None = None

    @functools.cached_property
    def probabilities(self) -> Probabilities:
        return self.make_probabilities()


# The logit of a class where the network saw no retina.
_IMPOSSIBLE = -30.0


def from_logits(logits: Logits, view: View, card: Card) -> Prediction:
    """Interpolates the logits to the photo's size, and keeps the confident regions."""
    head = HEADS[card.model.head]
    logits = _within_retina(logits, view, head)
    marked = head.marked(logits, view.restore, card.threshold_of_each_class)
    masks, lesions = np.zeros((len(card.classes), *view.photo_size), bool), []
    (top, width), left = (view.window[0].start, view.photo_size[1]), view.window[1].start
    for name, mask, (in_window, values) in zip(card.classes, masks, marked, strict=True):
        rows, columns = np.divmod(in_window, view.window[1].stop - left)
        positions = (rows + top) * width + columns + left
        lesions += _confident_regions(name, (positions, values), mask, card)

    def probabilities() -> Probabilities:
        whole = np.zeros(masks.shape, np.float32)
        for own, part in zip(whole, head.probabilities(logits, view.restore), strict=True):
            own[view.window] = part
        return whole

    return Prediction(masks, probabilities, lesions)


def restore_logits(logits: Logits, view: View, head: Head) -> Logits:
    """Interpolates the logits to the photo's size, as `from_logits` does."""
    whole = np.zeros((len(logits), *view.photo_size), np.float32)
    whole[head.first_class :] = _IMPOSSIBLE
    for own, part in zip(whole, _within_retina(logits, view, head), strict=True):
        own[view.window] = view.restore(part)
    return whole


def from_boxes(found: Boxes, view: View, card: Card) -> Prediction:
    """Takes each box over its class's threshold as a lesion, and their union as the masks."""
    boxes = found._replace(corners=view.restore_boxes(found.corners))
    masks, lesions = np.zeros((len(card.classes), *view.photo_size), bool), []
    edges = pixel_edges(boxes.corners).tolist()
    for (x0, y0, x1, y1), score, label in zip(edges, boxes.scores, boxes.labels, strict=True):
        name, area = card.classes[label - 1], (x1 - x0) * (y1 - y0)
        if card.one_disc and is_disc(name) and masks[label - 1].any():
            continue  # Boxes come best first.
        if area and score > card.thresholds[name] and score >= card.confidences.get(name, 0):
            masks[label - 1, y0:y1, x0:x1] = True
            centre = (x0 + x1 - 1) / 2, (y0 + y1 - 1) / 2
            lesions.append(Lesion(name, *centre, (x0, y0, x1, y1), area, float(score)))
    paint = functools.partial(paint_boxes, *boxes, len(card.classes), view.photo_size)
    return Prediction(masks, paint, lesions, boxes)


def _within_retina(logits: Logits, view: View, head: Head) -> Logits:
    if view.inside is None:
        return logits
    logits = logits[:, : view.size[0], : view.size[1]].copy()
    np.copyto(logits[head.first_class :], _IMPOSSIBLE, where=~view.inside)
    return logits


def _confident_regions(
    name: str, marked: Marked, mask: Bool[np.ndarray, "height width"], card: Card
) -> list[Lesion]:
    """Returns the regions whose mean probability is high enough, and paints them into `mask`."""
    (positions, values), width = marked, mask.shape[1]
    count, labels = label_pixels(positions, width)
    rows, columns = np.divmod(positions, width)
    areas = np.bincount(labels, minlength=count)
    x, y, confidences = (np.bincount(labels, v, count) / areas for v in (columns, rows, values))
    kept = confidences >= card.confidences.get(name, 0)
    if is_disc(name) and card.one_disc and count:
        kept &= np.arange(count) == np.argmax(areas * confidences * kept)
    mask.ravel()[positions[kept[labels]]] = True
    bounds = region_bounds(positions, width, count, labels)
    facts = (each[kept].tolist() for each in (x, y, bounds, areas, confidences))
    return [Lesion(name, x, y, tuple(box), *rest) for x, y, box, *rest in zip(*facts, strict=True)]
