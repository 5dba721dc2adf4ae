"""What every segmentation network shares."""

import flax.linen as nn
import jax.numpy as jnp
from flax.linen.kw_only_dataclasses import field
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from drjax.ops.layout import Maps, pad_to_multiple


class Segmenter(nn.Module):
    """Maps normalised images of any size to float32 logits of the same size.

    A subclass gives `stride` and `logits`, which sees only sizes that divide by the stride.

    Attributes:
        num_classes: The number of output channels, background included.
        dtype: The type of the activations. Variables are float32.
        head: "softmax" or "sigmoid". It changes no output, but tells the steps how to read them.
    """

    num_classes: int = 6
    dtype: DTypeLike = jnp.float32
    head: str = field(default="softmax", kw_only=True)

    @property
    def stride(self) -> int:
        raise NotImplementedError

    @property
    def context_scale(self) -> int | None:
        """The `surroundings` are this many times smaller, for a network that takes them."""
        return None

    def logits(self, images: Maps, train: bool) -> Maps:
        raise NotImplementedError

    def __call__(
        self, images: Float[Array, "batch height width 3"], train: bool = False, **inputs: Maps
    ) -> Float[Array, "batch height width classes"]:
        _, height, width, _ = images.shape
        padded = pad_to_multiple(images.astype(self.dtype), self.stride)
        logits = self.logits(padded, train, **inputs)
        return logits[:, :height, :width].astype(jnp.float32)
