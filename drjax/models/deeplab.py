"""DeepLabV3+ (Chen et al. 2018), which the paper calls DeepLabV3."""

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, PRNGKeyArray

from drjax.models.backbones import encoder_or_resnet
from drjax.models.layers import BEFORE_NORM, Conv, ConvNormRelu, JoinedConvNormRelu, class_scores
from drjax.models.segmenter import Segmenter
from drjax.ops.layout import Maps
from drjax.ops.resize import upsample


def _centre_tap(
    key: PRNGKeyArray, shape: tuple[int, ...], dtype: DTypeLike = jnp.float32
) -> Float[Array, "3 3 inputs outputs"]:
    """Draws a kernel whose outer taps are zero.

    On a training crop, a widely dilated tap mostly meets padding and stays as it started. A random
    one would then add noise on whole photos.
    """
    return jnp.zeros(shape, dtype).at[1, 1].set(BEFORE_NORM(key, shape[2:], dtype))


class ASPP(nn.Module):
    """Atrous spatial pyramid pooling joins a 1x1 and dilated 3x3 branches into `features`."""

    features: int = 256
    rates: tuple[int, ...] = (6, 12, 18)
    image_pooling: bool = False

    @nn.compact
    def __call__(self, x: Maps, train: bool = False) -> Maps:
        branches = [ConvNormRelu(self.features, 1, name="pointwise")(x, train)]
        for rate in self.rates:
            dilated = ConvNormRelu(self.features, 3, rate, _centre_tap, name=f"rate{rate}")
            branches.append(dilated(x, train))
        if self.image_pooling:
            # No batch norm: a batch of one frame would leave it a single value a channel.
            pooled = nn.relu(Conv(self.features, 1, name="pooled")(x.mean((1, 2), keepdims=True)))
            branches.append(jnp.broadcast_to(pooled, branches[0].shape))
        return ConvNormRelu(self.features, 1, name="project")(jnp.concatenate(branches, -1), train)


class DeepLabV3Plus(Segmenter):
    """Runs an encoder at output stride 16, then ASPP, and a decoder at stride 4.

    Attributes:
        depth: The ResNet has this many layers, unless an `encoder` is given.
        encoder: A name in `drjax.models.backbones.ENCODERS`.
    """

    depth: int = 18
    features: int = 256
    rates: tuple[int, ...] = (6, 12, 18)
    image_pooling: bool = False
    encoder: str | None = None

    @property
    def stride(self) -> int:
        return 16

    @nn.compact
    def logits(self, images: Maps, train: bool) -> Maps:
        encoder = encoder_or_resnet(self.encoder, self.depth)
        features = encoder.copy(output_stride=16, name="backbone")(images, train)
        aspp = ASPP(self.features, self.rates, self.image_pooling, name="aspp")
        context = aspp(features[max(features)], train)
        detail = ConvNormRelu(48, 1, name="detail")(features[4], train)
        x = JoinedConvNormRelu(self.features, name="decode1")(context, detail, train)
        x = ConvNormRelu(self.features, name="decode2")(x, train)
        return upsample(class_scores(self.num_classes)(x), 4)
