"""Turns a network's outputs on a view into masks and lesions on the photo."""

import functools
from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.special import expit, logit

from drjax.classes import is_disc
from drjax.data.views import View
from drjax.inference.bundle import Card
from drjax.inference.prediction import Lesion, Prediction, Probabilities
from drjax.inference.tiling import Logits
from drjax.metrics.components import label_pixels
from drjax.ops.boxes import paint_boxes, pixel_edges
from drjax.tasks.detection import Boxes

Positions = Int[np.ndarray, " pixels"]
Values = Float[np.ndarray, " pixels"]


_IMPOSSIBLE = -30.0


def from_logits(logits: Logits, view: View, card: Card) -> Prediction:
    """Interpolates the logits to the photo's size, and keeps the confident regions."""
    is_sigmoid = card.model.head == "sigmoid"
    if view.inside is not None:
        logits = logits[:, : view.size[0], : view.size[1]].copy()
        np.copyto(logits if is_sigmoid else logits[1:], _IMPOSSIBLE, where=~view.inside)
    marked = _over_thresholds(logits, view, card) if is_sigmoid else _likeliest(logits, view)
    masks, lesions = np.zeros((len(card.classes), *view.photo_size), bool), []
    (top, width), left = (view.window[0].start, view.photo_size[1]), view.window[1].start
    for name, mask, (positions, values) in zip(card.classes, masks, marked, strict=True):
        rows, columns = np.divmod(positions, view.window[1].stop - left)
        lesions += _confident_regions(
            name, (rows + top) * width + columns + left, values, mask, card
        )

    def probabilities() -> Probabilities:
        planes = np.zeros(masks.shape, np.float32)
        restored = map(view.restore, logits)
        parts = map(_sigmoid, restored) if is_sigmoid else _softmax(list(restored))[1:]
        for plane, part in zip(planes, parts, strict=True):
            plane[view.window] = part
        return planes

    return Prediction(masks, probabilities, lesions)


def from_probabilities(probabilities: Probabilities, card: Card) -> Prediction:
    """The same decisions, on probabilities at the photo's own size."""
    masks, lesions = np.zeros(probabilities.shape, bool), []
    is_sigmoid = card.model.head == "sigmoid"
    background = 0 if is_sigmoid else 1 - probabilities.sum(0)
    for index, (name, plane) in enumerate(zip(card.classes, probabilities, strict=True)):
        positions = np.flatnonzero(plane > (card.thresholds[name] if is_sigmoid else background))
        if not is_sigmoid:
            winners = probabilities.reshape(len(masks), -1)[:, positions].argmax(0)
            positions = positions[winners == index]
        lesions += _confident_regions(name, positions, plane.ravel()[positions], masks[index], card)
    return Prediction(masks, lambda: probabilities, lesions)


def from_boxes(found: Boxes, view: View, card: Card) -> Prediction:
    """Each box over its class's threshold is a lesion, and the masks are their union."""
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


def _over_thresholds(logits: Logits, view: View, card: Card) -> Iterator[tuple[Positions, Values]]:
    """For each class, its pixels in the view's window, and their probabilities."""
    for name, plane in zip(card.classes, logits, strict=True):
        least = np.float32(logit(card.thresholds[name]))
        # Interpolation makes no new maximum, so an absent class needs none.
        restored = (view.restore(plane) if plane.max() > least else np.zeros(0)).ravel()
        positions = np.flatnonzero(restored > least)
        yield positions, expit(restored[positions], dtype=np.float64)


def _likeliest(logits: Logits, view: View) -> Iterator[tuple[Positions, Values]]:
    planes = [view.restore(plane).ravel() for plane in logits]
    positions = np.flatnonzero(functools.reduce(np.maximum, planes[1:]) > planes[0])
    shares = np.stack(_softmax([plane[positions] for plane in planes])[1:])
    winners = shares.argmax(0)
    for index, share in enumerate(shares):
        yield positions[winners == index], share[winners == index]


def _confident_regions(
    name: str, positions: Positions, values: Values, mask: Bool[np.ndarray, "h w"], card: Card
) -> list[Lesion]:
    """Also paints them into `mask`. A region's confidence is its mean probability."""
    count, labels = label_pixels(positions, mask.shape[1])
    rows, columns = np.divmod(positions, mask.shape[1])
    areas = np.bincount(labels, minlength=count)
    x, y, confidences = (np.bincount(labels, v, count) / areas for v in (columns, rows, values))
    kept = confidences >= card.confidences.get(name, 0)
    if is_disc(name) and card.one_disc and count:
        kept &= np.arange(count) == np.argmax(areas * confidences * kept)
    mask.ravel()[positions[kept[labels]]] = True
    bounds = np.repeat([[mask.size], [mask.size], [0], [0]], count, axis=1)
    for low, high, along in zip(bounds[:2], bounds[2:], (columns, rows), strict=True):
        np.minimum.at(low, labels, along)
        np.maximum.at(high, labels, along + 1)
    facts = (each[kept].tolist() for each in (x, y, bounds.T, areas, confidences))
    return [Lesion(name, x, y, tuple(box), *rest) for x, y, box, *rest in zip(*facts, strict=True)]


def _sigmoid(logits: Float[np.ndarray, "*pixels"]) -> Float[np.ndarray, "*pixels"]:
    # NumPy's exponential is vectorised, and several times as fast as SciPy's `expit`.
    odds = np.exp(np.minimum(logits, 80))
    return np.divide(odds, odds + 1, out=odds)


def _softmax(
    planes: Sequence[Float[np.ndarray, "*pixels"]],
) -> Sequence[Float[np.ndarray, "*pixels"]]:
    """In place, since six native planes are 300 MB."""
    highest = functools.reduce(np.maximum, planes)
    for plane in planes:
        np.exp(np.subtract(plane, highest, out=plane), out=plane)
    total = functools.reduce(np.add, planes)
    return [np.divide(plane, total, out=plane) for plane in planes]
