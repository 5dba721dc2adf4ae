"""Box geometry.

A box is (x0, y0, x1, y1) in pixel-edge coordinates, so the top left pixel is (0, 0, 1, 1).
Label `k` belongs to plane `k - 1`, and label 0 marks padding.
"""

import math

import cv2
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

# Bounds the growth of a decoded box, so that a wild offset cannot overflow.
_MAX_LOG_GROWTH = math.log(1000 / 16)


def box_centres(boxes: Float[Array, "*boxes 4"]) -> Float[Array, "*boxes 2"]:
    """The (x, y) of each box's centre."""
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def box_sizes(boxes: Float[Array, "*boxes 4"]) -> Float[Array, "*boxes 2"]:
    """The (width, height) of each box."""
    return boxes[..., 2:] - boxes[..., :2]


def centred_boxes(
    centres: Float[Array, "*#boxes 2"], sizes: Float[Array, "*#boxes 2"]
) -> Float[Array, "*boxes 4"]:
    """The inverse of `box_centres` and `box_sizes`."""
    return jnp.concatenate([centres - sizes / 2, centres + sizes / 2], axis=-1)


def paired_iou(
    first: Float[Array, "*#boxes 4"], second: Float[Array, "*#boxes 4"]
) -> Float[Array, "*boxes"]:
    """Intersection over union of corresponding boxes, with broadcasting; 0 for two empty ones."""
    # Coordinate by coordinate, which XLA fuses into one loop with no axis of length 2 inside.
    ax0, ay0, ax1, ay1 = jnp.moveaxis(first, -1, 0)
    bx0, by0, bx1, by1 = jnp.moveaxis(second, -1, 0)
    width = jnp.maximum(jnp.minimum(ax1, bx1) - jnp.maximum(ax0, bx0), 0)
    height = jnp.maximum(jnp.minimum(ay1, by1) - jnp.maximum(ay0, by0), 0)
    intersection = width * height
    union = (ax1 - ax0) * (ay1 - ay0) + (bx1 - bx0) * (by1 - by0) - intersection
    return intersection / jnp.where(union > 0, union, 1)


def box_iou(first: Float[Array, "n 4"], second: Float[Array, "m 4"]) -> Float[Array, "n m"]:
    """Intersection over union of every box in `first` with every box in `second`."""
    return paired_iou(first[:, None], second[None])


def clip_boxes(boxes: Float[Array, "*boxes 4"], shape: tuple[int, int]) -> Float[Array, "*boxes 4"]:
    """The part of each box inside an image of `shape` (height, width)."""
    height, width = shape
    return jnp.clip(boxes, 0, jnp.array([width, height, width, height], boxes.dtype))


def encode_boxes(
    boxes: Float[Array, "*#boxes 4"], references: Float[Array, "*#boxes 4"]
) -> Float[Array, "*boxes 4"]:
    """Offsets from `references` to `boxes`: the shift in reference sizes, then the log growth."""
    sizes = box_sizes(references)
    shift = (box_centres(boxes) - box_centres(references)) / sizes
    return jnp.concatenate([shift, jnp.log(box_sizes(boxes) / sizes)], axis=-1)


def decode_boxes(
    offsets: Float[Array, "*#boxes 4"], references: Float[Array, "*#boxes 4"]
) -> Float[Array, "*boxes 4"]:
    """The inverse of `encode_boxes`."""
    sizes = box_sizes(references)
    growth = jnp.exp(jnp.minimum(offsets[..., 2:], _MAX_LOG_GROWTH))
    return centred_boxes(box_centres(references) + offsets[..., :2] * sizes, growth * sizes)


def region_boxes(
    planes: Bool[np.ndarray, "classes height width"],
) -> tuple[Float[np.ndarray, "regions 4"], Int[np.ndarray, " regions"]]:
    """The box and label of every 8-connected region, plane by plane. Runs on the host."""
    boxes, labels = [np.zeros((0, 4), np.float32)], [np.zeros(0, np.int32)]
    for label, plane in enumerate(planes, start=1):
        mask = np.ascontiguousarray(plane, bool).view(np.uint8)
        # Most of a plane is empty, and finding its extent is far cheaper than labelling it.
        left, top, width, height = cv2.boundingRect(mask)
        if width == 0:
            continue
        occupied = mask[top : top + height, left : left + width]
        regions = cv2.connectedComponentsWithStats(occupied, connectivity=8)[2][1:]
        corners = regions[:, :2] + np.array([left, top])
        boxes.append(np.hstack([corners, corners + regions[:, 2:4]]).astype(np.float32))
        labels.append(np.full(len(regions), label, np.int32))
    return np.concatenate(boxes), np.concatenate(labels)


def pixel_edges(boxes: Float[np.ndarray, "boxes 4"]) -> Int[np.ndarray, "boxes 4"]:
    """Each box as the bounds of the pixels whose centres it covers. Runs on the host."""
    return np.ceil(np.asarray(boxes) - 0.5).clip(0).astype(np.int64)


def paint_boxes(
    boxes: Float[np.ndarray, "boxes 4"],
    scores: Float[np.ndarray, " boxes"],
    labels: Int[np.ndarray, " boxes"],
    num_planes: int,
    shape: tuple[int, int],
) -> Float[np.ndarray, "planes height width"]:
    """Per class, the highest score of the boxes over each pixel's centre. Runs on the host."""
    planes = np.zeros((num_planes, *shape), np.float32)
    edges = pixel_edges(boxes)
    for (x0, y0, x1, y1), score, label in zip(
        edges, np.asarray(scores), np.asarray(labels), strict=True
    ):
        if label > 0:
            covered = planes[label - 1, y0:y1, x0:x1]
            np.maximum(covered, score, out=covered)
    return planes
