"""Anchors: their sizes, fitted to the data, and their places on the feature maps."""

import math
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from drjax.ops.boxes import centred_boxes, paired_iou

AnchorSizes = tuple[tuple[float, float], ...]

STRIDES = (4, 8, 16)
# Under symmetric padding, cell i of a map lies over pixel i * stride, whose centre is 0.5 further.
FIRST_CELL_CENTRE = 0.5
# With fewer cells across an anchor, a box between two cells overlaps neither well. With more, a
# large lesion matches so many anchors that it outweighs the small ones in the loss.
_MIN_CELLS_ACROSS = 1.5
_CANDIDATES_PER_CLASS = 128


def fit_anchors(
    boxes: Float[np.ndarray, "boxes 4"], labels: Int[np.ndarray, " boxes"], count: int
) -> AnchorSizes:
    """Picks up to `count` (width, height) pairs that overlap the boxes well, smallest first.

    Each pick is the size that most raises the boxes' mean IoU with their best anchor. Half of
    that mean's weight is split evenly between the classes, so that one optic disc among
    hundreds of exudates still gets an anchor. Picking stops early once no size would help.
    """
    boxes, labels = np.asarray(boxes, np.float64), np.asarray(labels)
    sizes, labels = (boxes[:, 2:] - boxes[:, :2])[labels > 0], labels[labels > 0]
    if len(sizes) == 0 or count < 1:
        raise ValueError(f"Cannot fit {count} anchors to {len(sizes)} boxes.")
    classes, class_index, class_counts = np.unique(labels, return_inverse=True, return_counts=True)
    weights = 1 / len(sizes) + 1 / (len(classes) * class_counts[class_index])

    candidates = np.concatenate([_spread(sizes[labels == label]) for label in classes])
    at_origin = (0, 0), (2, 0)
    overlaps = paired_iou(np.pad(candidates, at_origin)[:, None], np.pad(sizes, at_origin))

    picks, best_overlap = [], np.zeros(len(sizes))
    for _ in range(count):
        gains = (overlaps - best_overlap).clip(0) @ weights
        if gains.max() == 0:
            break
        picks.append(candidates[gains.argmax()])
        best_overlap = np.maximum(best_overlap, overlaps[gains.argmax()])
    return tuple((round(float(w), 2), round(float(h), 2)) for w, h in sorted(picks, key=np.prod))


def _spread(sizes: Float[np.ndarray, "boxes 2"]) -> Float[np.ndarray, "candidates 2"]:
    """Picks sizes at evenly spaced ranks of area, whatever order they came in."""
    ranked = sizes[np.lexsort((sizes[:, 0], sizes.prod(-1)))]
    return ranked[np.unique(np.linspace(0, len(ranked) - 1, _CANDIDATES_PER_CLASS).astype(int))]


def anchor_stride(size: Sequence[float]) -> int:
    """Returns the coarsest stride that is still fine enough for anchors of this size."""
    side = math.sqrt(math.prod(size))
    return max((s for s in STRIDES if side >= _MIN_CELLS_ACROSS * s), default=STRIDES[0])


def anchor_grid(
    sizes: Sequence[Sequence[float]], shape: tuple[int, int], stride: int
) -> Float[Array, "anchors 4"]:
    """Puts every size on every cell of a map of `shape`, ordered by row, column and size."""
    rows, columns = jnp.indices(shape, jnp.float32) * stride + FIRST_CELL_CENTRE
    centres = jnp.stack([columns, rows], axis=-1)[:, :, None]
    return centred_boxes(centres, jnp.array(sizes, jnp.float32)).reshape(-1, 4)
