"""Turns a network's outputs on a view into masks and lesions on the photo."""

import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from drjax.classes import is_disc
from drjax.data.images import Masks
from drjax.data.views import View
from drjax.inference.bundle import Card
from drjax.inference.confidence import calibrated
from drjax.inference.findings import Lesion, Prediction, Probabilities
from drjax.ops.boxes import paint_boxes, pixel_edges
from drjax.ops.regions import label_pixels, region_bounds
from drjax.tasks.detection import Boxes
from drjax.tasks.heads import HEADS, Head, Logits

# The logit of a class where the network saw no retina.
_IMPOSSIBLE = -30.0
# However small the photo is, a model with a `min_area` reports no region of fewer pixels.
_LEAST_PIXELS = 5
# A region inside one that is this many times as large is a part of it, however sure the model is.
_FAR_LARGER = 4


class _Regions(NamedTuple):
    """One class's marked pixels, as ascending indices into the flat photo, and their regions."""

    positions: Int[np.ndarray, " pixels"]
    probabilities: Float[np.ndarray, " pixels"]
    labels: Int[np.ndarray, " pixels"]
    areas: Int[np.ndarray, " regions"]

    @classmethod
    def of(
        cls, positions: Int[np.ndarray, " pixels"], values: Float[np.ndarray, " pixels"], width: int
    ) -> _Regions:
        count, labels = label_pixels(positions, width)
        return cls(positions, values, labels, np.bincount(labels, minlength=count))

    def mean(self, values: np.ndarray) -> Float[np.ndarray, " regions"]:
        return np.bincount(self.labels, values, len(self.areas)) / self.areas

    def only(self, is_kept: Bool[np.ndarray, " pixels"], width: int) -> _Regions:
        if is_kept.all():
            return self
        return self.of(self.positions[is_kept], self.probabilities[is_kept], width)

    def at_least(self, area: float, width: int) -> _Regions:
        return self.only(self.areas[self.labels] >= area, width)

    def lesions(self, name: str, width: int) -> list[Lesion]:
        rows, columns = np.divmod(self.positions, width)
        boxes = region_bounds(self.positions, width, len(self.areas), self.labels)
        facts = (
            self.mean(columns),
            self.mean(rows),
            boxes,
            self.areas,
            self.mean(self.probabilities),
        )
        each = zip(*(fact.tolist() for fact in facts), strict=True)
        return [Lesion(name, x, y, tuple(box), *rest) for x, y, box, *rest in each]


def from_logits(
    logits: Logits, view: View, card: Card, pixel_area: float | None = None
) -> Prediction:
    """Interpolates the logits to the photo's size, and keeps the regions that the card asks for.

    Args:
        pixel_area: the photo's pixels in one of the network's, if the view's are not those.
    """
    head, pixel_area = HEADS[card.model.head], pixel_area or view.pixel_area
    logits = _within_retina(logits, view, head)
    (top, width), left = (view.window[0].start, view.photo_size[1]), view.window[1].start
    least = max(card.min_area * pixel_area, _LEAST_PIXELS) if card.min_area else 0
    regions = []
    for in_window, values in head.marked(logits, view.restore, card.threshold_of_each_class):
        rows, columns = np.divmod(in_window, view.window[1].stop - left)
        found = _Regions.of((rows + top) * width + columns + left, values, width)
        regions.append(found.at_least(least, width))
    if card.one_class:
        of_lesions = [index for index, name in enumerate(card.classes) if not is_disc(name)]
        for one, other in itertools.combinations(of_lesions, 2):
            parted = _parted(regions[one], regions[other], width)
            regions[one], regions[other] = (each.at_least(least, width) for each in parted)

    named = list(zip(card.classes, regions, strict=True))
    candidates = [lesion for name, own in named for lesion in own.lesions(name, width)]
    candidates = calibrated(candidates, pixel_area, card.calibration)
    masks = np.zeros((len(card.classes), *view.photo_size), bool)
    lesions: list[Lesion] = []
    for mask, (name, own) in zip(masks, named, strict=True):
        of_class = [lesion for lesion in candidates if lesion.name == name]
        is_kept = _confident(of_class, name, card)
        mask.ravel()[own.positions[is_kept[own.labels]]] = True
        lesions += itertools.compress(of_class, is_kept)

    def probabilities() -> Probabilities:
        whole = np.zeros(masks.shape, np.float32)
        for own, part in zip(whole, head.probabilities(logits, view.restore), strict=True):
            own[view.window] = part
        return whole

    return Prediction(masks, probabilities, lesions, pixel_area=pixel_area)


def restore_logits(logits: Logits, view: View, head: Head) -> Logits:
    """Interpolates the logits to the photo's size, as `from_logits` does."""
    whole = np.zeros((len(logits), *view.photo_size), np.float32)
    whole[head.first_class :] = _IMPOSSIBLE
    for own, part in zip(whole, _within_retina(logits, view, head), strict=True):
        own[view.window] = view.restore(part)
    return whole


def from_boxes(found: Boxes, view: View, card: Card) -> Prediction:
    """Takes each box over its class's threshold as a lesion, and their union as the masks."""
    boxes, candidates = found._replace(corners=view.restore_boxes(found.corners)), []
    edges = pixel_edges(boxes.corners).tolist()
    for (x0, y0, x1, y1), score, label in zip(edges, boxes.scores, boxes.labels, strict=True):
        name, area = card.classes[label - 1], (x1 - x0) * (y1 - y0)
        if area and score > card.thresholds[name]:
            centre = (x0 + x1 - 1) / 2, (y0 + y1 - 1) / 2
            candidates.append(Lesion(name, *centre, (x0, y0, x1, y1), area, float(score)))
    masks, lesions = np.zeros((len(card.classes), *view.photo_size), bool), []
    for lesion in calibrated(candidates, view.pixel_area, card.calibration):
        mask = masks[card.classes.index(lesion.name)]
        if card.one_disc and is_disc(lesion.name) and mask.any():
            continue  # Boxes come best first.
        if lesion.confidence >= card.confidences.get(lesion.name, 0):
            mask[lesion.window] = True
            lesions.append(lesion)
    paint = functools.partial(paint_boxes, *boxes, len(card.classes), view.photo_size)
    return Prediction(masks, paint, lesions, boxes, are_boxes=True, pixel_area=view.pixel_area)


def lesions_of_masks(masks: Masks, classes: Sequence[str]) -> list[Lesion]:
    """Returns the regions of masks that no network made, each with a confidence of 1."""
    width, lesions = masks.shape[2], []
    for name, mask in zip(classes, masks, strict=True):
        positions = np.flatnonzero(mask)
        lesions += _Regions.of(positions, np.ones(len(positions)), width).lesions(name, width)
    return lesions


def _within_retina(logits: Logits, view: View, head: Head) -> Logits:
    if view.inside is None:
        return logits
    logits = logits[:, : view.size[0], : view.size[1]].copy()
    np.copyto(logits[head.first_class :], _IMPOSSIBLE, where=~view.inside)
    return logits


def _parted(one: _Regions, other: _Regions, width: int) -> tuple[_Regions, _Regions]:
    """Gives each pixel that two classes mark to the surer region, or to a far larger one.

    If they share over half of the smaller, they are one lesion, and the loser goes entirely.
    """
    _, *shared = np.intersect1d(one.positions, other.positions, True, return_indices=True)
    if not shared[0].size:
        return one, other
    sides = one, other
    labels = np.stack([side.labels[at] for side, at in zip(sides, shared, strict=True)])
    _, first, pair_of, overlaps = np.unique(
        labels[0].astype(np.int64) * len(other.areas) + labels[1], True, True, True
    )
    pairs = labels[:, first]
    areas = np.stack([side.areas[own] for side, own in zip(sides, pairs, strict=True)])
    scores = [side.mean(side.probabilities)[own] for side, own in zip(sides, pairs, strict=True)]
    is_lopsided = areas.max(0) > _FAR_LARGER * areas.min(0)
    winners = np.where(is_lopsided, areas.argmax(0), np.argmax(scores, axis=0))
    is_one_lesion = 2 * overlaps > areas.min(0)

    def remainder(index: int) -> _Regions:
        side, loses = sides[index], winners != index
        is_kept = ~np.isin(side.labels, pairs[index, loses & is_one_lesion])
        is_kept[shared[index][loses[pair_of]]] = False
        return side.only(is_kept, width)

    return remainder(0), remainder(1)


def _confident(lesions: Sequence[Lesion], name: str, card: Card) -> Bool[np.ndarray, " lesions"]:
    """Says which of one class's lesions are sure enough, and of optic discs which is the one."""
    confidences = np.array([lesion.confidence for lesion in lesions])
    is_kept = confidences >= card.confidences.get(name, 0)
    if is_disc(name) and card.one_disc and lesions:
        areas = np.array([lesion.area for lesion in lesions])
        is_kept &= np.arange(len(lesions)) == np.argmax(areas * confidences * is_kept)
    return is_kept
