"""Turns a mask for each class into one label for each pixel."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, UInt8


def label_map(
    masks: Bool[Array | np.ndarray, "classes *pixels"], order: Sequence[int]
) -> UInt8[Array, "*pixels"]:
    """Labels background 0, and a mask 1 plus its index. Overlaps go to the first in `order`."""
    labels = jnp.zeros(masks.shape[1:], jnp.uint8)
    for index in reversed(order):
        labels = jnp.where(masks[index], jnp.uint8(index + 1), labels)
    return labels
