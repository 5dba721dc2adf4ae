"""From a plane per class to one label per pixel."""

from collections.abc import Sequence

import jax.numpy as jnp
from jaxtyping import Array, Bool, UInt8


def label_map(
    planes: Bool[Array, "classes *pixels"], order: Sequence[int]
) -> UInt8[Array, "*pixels"]:
    """0 for background and 1 + the plane's index elsewhere; overlaps go to the first in `order`."""
    labels = jnp.zeros(planes.shape[1:], jnp.uint8)
    for index in reversed(order):
        labels = jnp.where(planes[index], jnp.uint8(index + 1), labels)
    return labels
