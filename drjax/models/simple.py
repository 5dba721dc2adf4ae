"""The paper's smallest encoder-decoder."""

import functools
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, PRNGKeyArray

from drjax.models.layers import HE_NORMAL, Conv, ConvTranspose, class_scores
from drjax.models.segmenter import Segmenter
from drjax.ops.layout import Maps
from drjax.ops.pooling import max_pool

_CONTRAST_GAIN, _COLOUR_GAIN = 16.0, 0.3


class Simple(Segmenter):
    """Convolves and pools `depth` times, then applies as many 4x4 transposed convolutions."""

    depth: int = 2
    width: int = 64

    @property
    def stride(self) -> int:
        return 2**self.depth

    @nn.compact
    def logits(self, images: Maps, train: bool) -> Maps:
        x = images
        for level in range(1, self.depth + 1):
            initializer = _contrast_filters if level == 1 else HE_NORMAL
            conv = Conv(self.width, kernel_init=initializer, name=f"down{level}")
            # ReLU and the maximum commute, and this order rectifies a quarter of the pixels.
            x = nn.relu(max_pool(conv(x)))
        for level in range(self.depth, 1, -1):
            x = ConvTranspose(self.width, 4, _bilinear, name=f"up{level}")(x, nn.relu)
        # Scored inside the last layer, so the wide map at full size is never stored.
        scores = class_scores(self.num_classes)
        if self.is_initializing():
            scores(x)
        score: Any = functools.partial(scores.apply, {"params": scores.variables["params"]})
        return ConvTranspose(self.width, 4, _bilinear, name="up1")(x, lambda y: score(nn.relu(y)))


def _contrast_filters(
    key: PRNGKeyArray, shape: tuple[int, ...], dtype: DTypeLike = jnp.float32
) -> Float[Array, "3 3 inputs outputs"]:
    """Draws filters that answer to local contrast about as strongly as to colour.

    In a fundus photo, neighbouring pixels differ 30 to 50 times less than the lighting does. With
    no batch norm to make up for that, He's filters would pass on little but the lighting.
    """
    kernel = HE_NORMAL(key, shape, dtype)
    colour = kernel.mean((0, 1))
    return _CONTRAST_GAIN * (kernel - colour) + _COLOUR_GAIN * colour


def _bilinear(
    key: PRNGKeyArray, shape: tuple[int, int, int, int], dtype: DTypeLike = jnp.float32
) -> Float[Array, "4 4 inputs outputs"]:
    """Returns a kernel that enlarges each channel. A random one would print a chequerboard."""
    taps = jnp.array([0.25, 0.75, 0.75, 0.25], dtype)
    return jnp.outer(taps, taps)[..., None, None] * jnp.eye(*shape[2:], dtype=dtype)
