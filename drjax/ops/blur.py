"""A Gaussian blur whose width may be traced."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float


def gaussian_blur(
    image: Float[Array, "height width channels"], sigma: Float[Array, ""], reach: int
) -> Float[Array, "height width channels"]:
    """Blurs over `reach` pixels to each side, and repeats the pixels at the edges."""
    taps = np.arange(-reach, reach + 1)
    weights = jax.nn.softmax(-0.5 * (taps / jnp.maximum(sigma, 0.01)) ** 2)
    blurred = jnp.pad(image, ((reach, reach), (reach, reach), (0, 0)), mode="edge")
    for axis, side in enumerate(image.shape[:2]):
        parts = (jax.lax.slice_in_dim(blurred, i, i + side, axis=axis) for i in range(len(taps)))
        # Without the barrier, XLA repeats the first pass for each tap of the second.
        blurred = jax.lax.optimization_barrier(sum(map(jnp.multiply, weights, parts, strict=True)))
    return blurred
