"""Matching and sampling: what each anchor and each region of one image should predict."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from drjax.ops.boxes import box_iou, box_sizes, decode_boxes, encode_boxes, paired_iou

_POSITIVE_IOU = 0.5
_NEGATIVE_ANCHOR_IOU = 0.4
# Pixels added to each side of anchors and boxes before they are compared. Plain IoU collapses
# when a tiny box lies a pixel or two off the grid, and the detector then learns only large ones.
_MATCHING_MARGIN = 3.0
_JITTERED_COPIES = 2
_JITTER = 0.12

# Per anchor: how well it matches its best true box so far, and that box's index.
_Matches = tuple[Float[Array, " anchors"], Int[Array, " anchors"]]


class Truth(NamedTuple):
    """Holds the true boxes. Label 0 marks padding."""

    boxes: Float[Array, "*batch truths 4"]
    labels: Int[Array, "*batch truths"]


class Targets(NamedTuple):
    """Gives each reference box its label (0 is background), offsets, and whether it is trained."""

    labels: Int[Array, "*batch boxes"]
    offsets: Float[Array, "*batch boxes 4"]
    counted: Bool[Array, "*batch boxes"]


def annotated_truth(
    boxes: Float[Array, "truths 4"],
    labels: Int[Array, " truths"],
    annotated: Bool[Array, " classes"],
) -> Truth:
    """Turns empty boxes and those of unannotated classes into padding."""
    # One more slot, so that there is a best match to take even when no box is given.
    boxes = jnp.pad(boxes.astype(jnp.float32), ((0, 1), (0, 0)))
    labels = jnp.pad(labels.astype(jnp.int32), (0, 1))
    real = (labels > 0) & annotated[labels - 1] & (box_sizes(boxes) > 0).all(-1)
    return Truth(jnp.where(real[:, None], boxes, 0), jnp.where(real, labels, 0))


def match_anchors(anchors: Float[Array, "anchors 4"], truth: Truth) -> Targets:
    """Positives overlap a true box by half, or are its best anchor; near misses aren't trained."""
    margin = _MATCHING_MARGIN * jnp.array([-1, -1, 1, 1])
    grown_anchors = anchors + margin
    grown_boxes = jnp.where(truth.labels[:, None] > 0, truth.boxes + margin, 0)

    def claim(index: Int[Array, ""], matches: _Matches) -> _Matches:
        quality, owner = matches
        overlap = paired_iou(grown_anchors, grown_boxes[index])
        # A box's best anchors outrank any plain overlap, so the tiniest lesion gets a positive.
        # The slack keeps ties, which rounding would otherwise break at random.
        overlap += overlap > 0.999 * overlap.max()
        return jnp.maximum(quality, overlap), jnp.where(overlap > quality, index, owner)

    # A loop that ends at the last real box costs nothing for padding and needs no
    # anchors-by-boxes matrix.
    end = jnp.where(truth.labels > 0, jnp.arange(len(truth.labels)) + 1, 0).max()
    unmatched = jnp.zeros(len(anchors), jnp.float32), jnp.zeros(len(anchors), end.dtype)
    quality, owner = jax.lax.fori_loop(0, end, claim, unmatched)
    positive = quality >= _POSITIVE_IOU
    return _targets(anchors, truth, owner, positive, positive | (quality < _NEGATIVE_ANCHOR_IOU))


def sample_regions(
    key: PRNGKeyArray,
    proposals: Float[Array, "proposals 4"],
    filled: Bool[Array, " proposals"],
    truth: Truth,
    *,
    count: int,
) -> tuple[Float[Array, "count 4"], Targets]:
    """Draws the regions that train the box head: positives up to half, then negatives.

    Jittered true boxes join the proposals, so that there are positives from the first step.
    Every class present is equally likely to be drawn, whatever its number of boxes.
    """
    jitter_key, draw_key = jax.random.split(key)
    jitter = _JITTER * jax.random.normal(jitter_key, (_JITTERED_COPIES, *truth.boxes.shape))
    regions = jnp.concatenate([proposals, decode_boxes(jitter, truth.boxes).reshape(-1, 4)])
    usable = jnp.concatenate([filled, jnp.tile(truth.labels > 0, _JITTERED_COPIES)])

    overlaps = box_iou(regions, truth.boxes)
    positive = usable & (overlaps.max(-1) >= _POSITIVE_IOU)
    targets = _targets(regions, truth, overlaps.argmax(-1), positive, usable)

    # The top k of log weights plus Gumbel noise is a weighted draw without replacement.
    peers = ((targets.labels[:, None] == targets.labels) & usable).sum(-1)
    draw = jax.random.gumbel(draw_key, peers.shape) - jnp.log(jnp.maximum(peers, 1))
    _, favoured = jax.lax.top_k(jnp.where(positive, draw, -jnp.inf), count // 2)
    within_quota = positive & jnp.zeros_like(positive).at[favoured].set(True)
    tier = jnp.select([within_quota, usable & ~positive, positive], [3, 2, 1], 0)
    _, chosen = jax.lax.top_k(tier + jax.nn.sigmoid(draw) / 2, count)
    return regions[chosen], jax.tree.map(lambda values: values[chosen], targets)


def _targets(
    references: Float[Array, "boxes 4"],
    truth: Truth,
    owner: Int[Array, " boxes"],
    positive: Bool[Array, " boxes"],
    counted: Bool[Array, " boxes"],
) -> Targets:
    offsets = jnp.where(positive[:, None], encode_boxes(truth.boxes[owner], references), 0)
    return Targets(jnp.where(positive, truth.labels[owner], 0), offsets, counted)
