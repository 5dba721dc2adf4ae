"""Greedy non-maximum suppression in static shapes."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from drjax.ops.boxes import paired_iou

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
