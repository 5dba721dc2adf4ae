"""Per-channel statistics and scaling, the two halves of biases and batch normalisation."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from drjax.ops.layout import Maps

Channels = Float[Array, " channels"]


def moments(x: Maps) -> tuple[Channels, Channels]:
    """Each channel's mean and biased variance, in float32."""
    x = x.astype(jnp.float32)
    mean = x.mean((0, 1, 2))
    return mean, jnp.maximum(jnp.square(x).mean((0, 1, 2)) - jnp.square(mean), 0)
