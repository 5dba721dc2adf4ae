"""Box geometry and non-maximum suppression.

A box is (x0, y0, x1, y1) in pixel-edge coordinates, so the top left pixel is (0, 0, 1, 1).
Label `k` belongs to class `k - 1`, and label 0 marks padding.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from drjax.ops.regions import label_pixels, region_bounds

# Bounds the growth of a decoded box, so that a wild offset cannot overflow.
_MAX_LOG_GROWTH = math.log(1000 / 16)


def box_centres(boxes: Float[Array, "*boxes 4"]) -> Float[Array, "*boxes 2"]:
    """Returns the (x, y) of each box's centre."""
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def box_sizes(boxes: Float[Array, "*boxes 4"]) -> Float[Array, "*boxes 2"]:
    """Returns the (width, height) of each box."""
    return boxes[..., 2:] - boxes[..., :2]


def centred_boxes(
    centres: Float[Array, "*#boxes 2"], sizes: Float[Array, "*#boxes 2"]
) -> Float[Array, "*boxes 4"]:
    """Undoes `box_centres` and `box_sizes`."""
    return jnp.concatenate([centres - sizes / 2, centres + sizes / 2], axis=-1)


def paired_iou(
    first: Float[Array | np.ndarray, "*#boxes 4"], second: Float[Array | np.ndarray, "*#boxes 4"]
) -> Any:
    """Returns the IoU of corresponding boxes, in NumPy or JAX. Two empty ones have 0."""
    xp: Any = np if isinstance(first, np.ndarray) and isinstance(second, np.ndarray) else jnp
    # Coordinate by coordinate, which XLA fuses into one loop with no axis of length 2 inside.
    ax0, ay0, ax1, ay1 = xp.moveaxis(first, -1, 0)
    bx0, by0, bx1, by1 = xp.moveaxis(second, -1, 0)
    width = xp.maximum(xp.minimum(ax1, bx1) - xp.maximum(ax0, bx0), 0)
    height = xp.maximum(xp.minimum(ay1, by1) - xp.maximum(ay0, by0), 0)
    intersection = width * height
    union = (ax1 - ax0) * (ay1 - ay0) + (bx1 - bx0) * (by1 - by0) - intersection
    return intersection / xp.where(union > 0, union, 1)


def box_iou(first: Float[Array, "n 4"], second: Float[Array, "m 4"]) -> Float[Array, "n m"]:
    """Returns the IoU of every box in `first` with every box in `second`."""
    return paired_iou(first[:, None], second[None])


def clip_boxes(boxes: Float[Array, "*boxes 4"], shape: tuple[int, int]) -> Float[Array, "*boxes 4"]:
    """Returns the part of each box inside an image of `shape` (height, width)."""
    height, width = shape
    return jnp.clip(boxes, 0, jnp.array([width, height, width, height], boxes.dtype))


def encode_boxes(
    boxes: Float[Array, "*#boxes 4"], references: Float[Array, "*#boxes 4"]
) -> Float[Array, "*boxes 4"]:
    """Returns offsets from `references` to `boxes`: the shift in their sizes, and log growth."""
    sizes = box_sizes(references)
    shift = (box_centres(boxes) - box_centres(references)) / sizes
    return jnp.concatenate([shift, jnp.log(box_sizes(boxes) / sizes)], axis=-1)


def decode_boxes(
    offsets: Float[Array, "*#boxes 4"], references: Float[Array, "*#boxes 4"]
) -> Float[Array, "*boxes 4"]:
    """Undoes `encode_boxes`."""
    sizes = box_sizes(references)
    growth = jnp.exp(jnp.minimum(offsets[..., 2:], _MAX_LOG_GROWTH))
    return centred_boxes(box_centres(references) + offsets[..., :2] * sizes, growth * sizes)


def region_boxes(
    masks: Bool[np.ndarray, "classes height width"],
) -> tuple[Float[np.ndarray, "regions 4"], Int[np.ndarray, " regions"]]:
    """Returns the box and label of every 8-connected region, class by class, on the host."""
    boxes = []
    for mask in masks:
        positions, width = np.flatnonzero(mask), mask.shape[1]
        boxes.append(region_bounds(positions, width, *label_pixels(positions, width)))
    labels = np.repeat(np.arange(1, len(masks) + 1, dtype=np.int32), list(map(len, boxes)))
    return np.concatenate(boxes, dtype=np.float32), labels


def pixel_edges(boxes: Float[np.ndarray, "boxes 4"]) -> Int[np.ndarray, "boxes 4"]:
    """Returns the bounds of the pixels whose centres each box covers, on the host."""
    return np.ceil(np.asarray(boxes) - 0.5).clip(0).astype(np.int64)


def paint_boxes(
    boxes: Float[np.ndarray, "boxes 4"],
    scores: Float[np.ndarray, " boxes"],
    labels: Int[np.ndarray, " boxes"],
    classes: int,
    shape: tuple[int, int],
) -> Float[np.ndarray, "maps height width"]:
    """Paints each class's highest score of the boxes over each pixel's centre, on the host."""
    maps = np.zeros((classes, *shape), np.float32)
    edges = pixel_edges(boxes)
    for (x0, y0, x1, y1), score, label in zip(
        edges, np.asarray(scores), np.asarray(labels), strict=True
    ):
        if label > 0:
            covered = maps[label - 1, y0:y1, x0:x1]
            np.maximum(covered, score, out=covered)
    return maps


_State = tuple[Int[Array, ""], Float[Array, " boxes"], Int[Array, " capacity"]]


def nms(
    boxes: Float[Array, "boxes 4"],
    scores: Float[Array, " boxes"],
    *,
    iou_threshold: float,
    capacity: int,
    labels: Int[Array, " boxes"] | None = None,
) -> tuple[Int[Array, " capacity"], Bool[Array, " capacity"]]:
    """Keeps each box that overlaps no better kept box by more than `iou_threshold`.

    The same as torchvision's `nms`, or its `batched_nms` when `labels` are given. There is one
    pass over the boxes for each one kept, with no sort and no matrix of overlaps.

    Args:
        boxes: The candidates.
        scores: Higher is better. Minus infinity marks padding, which is never kept.
        iou_threshold: The most that two kept boxes may overlap.
        capacity: How many to keep at most. Ask for one more to learn whether any were cut off.
        labels: If given, a box suppresses only boxes with its own label.

    Returns:
        Indices of the kept boxes, best first, and which of those slots are filled.
    """
    indices = jnp.zeros(capacity, jnp.int32)
    if len(boxes) == 0 or capacity == 0:
        return indices, jnp.zeros(capacity, bool)
    boxes, scores = jax.lax.stop_gradient((jnp.asarray(boxes), jnp.asarray(scores)))
    groups = jnp.zeros(len(boxes), jnp.int32) if labels is None else jnp.asarray(labels)

    def unfinished(state: _State) -> Bool[Array, ""]:
        count, remaining, _ = state
        return (count < capacity) & (remaining.max() > -jnp.inf)

    def keep_best(state: _State) -> _State:
        count, remaining, kept = state
        best = remaining.argmax().astype(jnp.int32)
        suppressed = (paired_iou(boxes, boxes[best]) > iou_threshold) & (groups == groups[best])
        remaining = jnp.where(suppressed, -jnp.inf, remaining).at[best].set(-jnp.inf)
        return count + 1, remaining, kept.at[count].set(best)

    count, _, indices = jax.lax.while_loop(unfinished, keep_best, (jnp.int32(0), scores, indices))
    return indices, jnp.arange(capacity) < count
