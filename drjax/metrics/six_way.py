"""The paper's view of a photo: one label a pixel, with background as 0."""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, UInt8

from drjax.ops.labels import label_map


@partial(jax.jit, static_argnames="order")
def six_way_labels(
    probabilities: Float[Array, "classes *pixels"],
    masks: Bool[Array, "classes *pixels"],
    truth: Bool[Array, "classes *pixels"],
    graded: Bool[Array, " classes"],
    order: tuple[int, ...],
) -> tuple[UInt8[Array, "*pixels"], UInt8[Array, "*pixels"]]:
    """Predicted and true labels, as if the ungraded classes did not exist.

    A pixel is predicted as the likeliest class whose mask is set. Ties, and overlaps in the truth,
    go to the first in `order`.
    """
    predicted = jnp.zeros(masks.shape[1:], jnp.uint8)
    best = jnp.full(masks.shape[1:], -jnp.inf)
    for index in order:
        wins = graded[index] & masks[index] & (probabilities[index] > best)
        predicted = jnp.where(wins, jnp.uint8(index + 1), predicted)
        best = jnp.where(wins, probabilities[index], best)
    return predicted, label_map(truth & jnp.expand_dims(graded, range(1, truth.ndim)), order)
