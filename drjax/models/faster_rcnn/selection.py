"""From the scores of one image to its proposals, and from those to its detections."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from drjax.models.faster_rcnn.heads import Predictions
from drjax.ops.boxes import box_sizes, clip_boxes, decode_boxes, nms

_CANDIDATES_PER_PROPOSAL = 4
_RESERVED_PER_CLASS = 16
_PROPOSAL_NMS_IOU = 0.6
_MIN_SIDE = 0.25
# The focal loss inflates low scores: at its optimum, 0.3 stands for a chance of about a tenth.
_PLAUSIBLE_OBJECTNESS = 0.3


class Proposals(NamedTuple):
    """Holds the regions worth a second look, with the proposal network's score for each class."""

    boxes: Float[Array, "*batch proposals 4"]
    objectness: Float[Array, "*batch proposals classes"]
    filled: Bool[Array, "*batch proposals"]
    saturated: Bool[Array, "*batch"]


class Detections(NamedTuple):
    """The boxes come best first, followed by padding with label 0 and score 0.

    `saturated` says that plausible lesions were cut off for lack of room; run that image again
    with a larger `max_detections`.
    """

    boxes: Float[Array, "*batch detections 4"]
    scores: Float[Array, "*batch detections"]
    labels: Int[Array, "*batch detections"]
    saturated: Bool[Array, "*batch"]


def select_proposals(
    predictions: Predictions,
    *,
    anchors: Float[Array, "anchors 4"],
    shape: tuple[int, int],
    capacity: int,
) -> Proposals:
    """Keeps the best moved anchors, less near duplicates, with room reserved for every class."""
    logits, offsets = jax.lax.stop_gradient(predictions)
    best_score, likeliest = jax.nn.sigmoid(logits.max(-1)), logits.argmax(-1)
    priority = best_score + _reserved(best_score, likeliest, logits.shape[-1], capacity)

    count = min(_CANDIDATES_PER_PROPOSAL * capacity, len(anchors))
    priority, candidates = jax.lax.top_k(priority, count)
    boxes = clip_boxes(decode_boxes(offsets[candidates], anchors[candidates]), shape)
    kept, filled = nms(
        boxes,
        jnp.where(_has_area(boxes), priority, -jnp.inf),
        iou_threshold=_PROPOSAL_NMS_IOU,
        capacity=capacity + 1,
        labels=likeliest[candidates],
    )

    plausible = best_score >= _PLAUSIBLE_OBJECTNESS
    cut_before_nms = plausible.sum() > plausible[candidates].sum()
    # The slot past the capacity holds the first proposal that didn't fit.
    cut_by_nms = filled[-1] & (priority[kept[-1]] >= _PLAUSIBLE_OBJECTNESS)
    kept, filled = kept[:-1], filled[:-1]
    objectness = jax.nn.sigmoid(logits[candidates[kept]])
    return Proposals(boxes[kept], objectness, filled, cut_before_nms | cut_by_nms)


def select_detections(
    proposals: Proposals,
    predictions: Predictions,
    *,
    shape: tuple[int, int],
    min_score: float,
    nms_iou: float,
) -> Detections:
    """Gives each proposal its refined box and likeliest class, and drops duplicates."""
    # The box head trains on a few regions a step and the proposal network on all the
    # background, so both get a say (Zhou et al., 2021, "Probabilistic two-stage detection").
    class_scores = jnp.sqrt(proposals.objectness * jax.nn.sigmoid(predictions.logits))
    scores, labels = class_scores.max(-1), class_scores.argmax(-1) + 1
    boxes = clip_boxes(decode_boxes(predictions.offsets, proposals.boxes), shape)
    eligible = proposals.filled & _has_area(boxes) & (scores >= min_score)
    kept, filled = nms(
        boxes,
        jnp.where(eligible, scores, -jnp.inf),
        iou_threshold=nms_iou,
        capacity=len(boxes),
        labels=labels,
    )
    return Detections(
        jnp.where(filled[:, None], boxes[kept], 0),
        jnp.where(filled, scores[kept], 0),
        jnp.where(filled, labels[kept], 0),
        proposals.saturated,
    )


def _reserved(
    scores: Float[Array, " anchors"], classes: Int[Array, " anchors"], count: int, capacity: int
) -> Bool[Array, " anchors"]:
    """Picks the best anchors of each of `count` classes, so exudates can't crowd out the disc."""
    places = min(_RESERVED_PER_CLASS, max(capacity // (2 * count), 1), len(scores))
    own_scores = jnp.where(classes == jnp.arange(count)[:, None], scores, 0)
    best_scores, best = jax.lax.top_k(own_scores, places)
    return jnp.zeros(len(scores), bool).at[best].max(best_scores > 0)


def _has_area(boxes: Float[Array, "boxes 4"]) -> Bool[Array, " boxes"]:
    return (box_sizes(boxes) >= _MIN_SIDE).all(-1)
