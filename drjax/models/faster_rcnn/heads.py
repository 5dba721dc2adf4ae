"""The layers that start untrained: the feature pyramid and the predictors of both stages."""

import math
from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from drjax.models.backbones.base import Features
from drjax.models.faster_rcnn.anchors import STRIDES, AnchorSizes, anchor_grid, anchor_stride
from drjax.models.layers import Conv

Pyramid = dict[int, Float[Array, "batch _height _width _channels"]]

# Finer maps have more cells, so they get fewer channels and every level costs the same.
_CHANNELS_PER_STRIDE = 16
# Proposals need only small corrections; this keeps an optimiser step from overshooting them.
_BOX_OFFSET_UNIT = 0.2
# Adam moves every weight at one pace, so a layer with thousands of inputs swings far more in a
# step than the others do, and most of its units die, unless those inputs are small.
_WIDE_INPUT_GAIN = 0.2


class Predictions(NamedTuple):
    """Each reference box has a sigmoid logit per class, and offsets to the lesion's box."""

    logits: Float[Array, "*batch boxes classes"]
    offsets: Float[Array, "*batch boxes 4"]


def _prior(probability: float) -> nn.initializers.Initializer:
    """Starts a sigmoid's bias at `probability`, so that background doesn't swamp the loss."""
    return nn.initializers.constant(math.log(probability / (1 - probability)))


class FeaturePyramid(nn.Module):
    """Carries the trunk's deepest features down to strides 8 and 4 (Lin et al., 2017).

    Most lesions are smaller than one cell of the deepest map. This resolves them for a fraction
    of the work that dilating the trunk would take.
    """

    @nn.compact
    def __call__(self, stages: Features) -> Pyramid:
        pyramid: Pyramid = {}
        for stride in reversed(STRIDES):
            channels = _CHANNELS_PER_STRIDE * stride
            x = Conv(channels, 1, name=f"lateral{stride}")(stages[stride])
            # Pretrained stages differ in scale by orders of magnitude.
            x = nn.LayerNorm(dtype=x.dtype, name=f"norm{stride}")(x)
            if 2 * stride in pyramid:
                coarse = Conv(channels, 1, name=f"descend{stride}")(pyramid[2 * stride])
                x += coarse.repeat(2, axis=1).repeat(2, axis=2)[:, : x.shape[1], : x.shape[2]]
            pyramid[stride] = nn.relu(Conv(channels, 3, name=f"mix{stride}")(nn.relu(x)))
        return pyramid


class ProposalHead(nn.Module):
    """Scores and moves every anchor, each on the pyramid level that suits its size.

    Objectness is per class. That lets an ungraded class leave the loss, and lets each class
    keep its best proposals however many the others have.
    """

    num_outputs: int
    anchor_sizes: AnchorSizes

    @nn.compact
    def __call__(self, pyramid: Pyramid) -> tuple[Float[Array, "anchors 4"], Predictions]:
        anchors, logits, offsets = [], [], []
        for stride in STRIDES:
            sizes = [size for size in self.anchor_sizes if anchor_stride(size) == stride]
            if not sizes:
                continue
            x = pyramid[stride]
            batch, height, width, _ = x.shape
            score = Conv(
                len(sizes) * self.num_outputs,
                1,
                kernel_init=nn.initializers.normal(0.01),
                bias_init=_prior(0.01),
                name=f"scores{stride}",
            )
            move = Conv(
                len(sizes) * 4, 1, kernel_init=nn.initializers.zeros, name=f"offsets{stride}"
            )
            anchors.append(anchor_grid(sizes, (height, width), stride))
            logits.append(score(x).reshape(batch, -1, self.num_outputs))
            offsets.append(move(x).reshape(batch, -1, 4))
        return jnp.concatenate(anchors), Predictions(
            jnp.concatenate(logits, axis=1, dtype=jnp.float32),
            jnp.concatenate(offsets, axis=1, dtype=jnp.float32),
        )


class BoxPredictor(nn.Module):
    """Predicts scores and offsets from the fifth stage's output and a fine grid over the box.

    The fifth stage tells what a box holds; the fine grid tells where its edges are.
    """

    num_outputs: int
    features: int = 256

    @nn.compact
    def __call__(
        self,
        deep: Float[Array, "batch boxes _h _w _deep"],
        fine: Float[Array, "batch boxes _rows _columns _fine"],
    ) -> Predictions:
        dtype = deep.dtype
        deep = nn.LayerNorm(dtype=dtype, name="norm")(deep.mean(axis=(2, 3)))
        # Edges show in the differences across the grid, which its mean would drown.
        fine -= fine.mean(axis=(2, 3), keepdims=True)
        x = _WIDE_INPUT_GAIN * jnp.concatenate([deep, fine.reshape(*fine.shape[:2], -1)], axis=-1)
        x = nn.relu(nn.Dense(self.features, dtype=dtype, name="hidden1")(x))
        x = nn.relu(nn.Dense(self.features, dtype=dtype, name="hidden2")(x))
        logits = nn.Dense(
            self.num_outputs,
            kernel_init=nn.initializers.normal(0.01),
            bias_init=_prior(0.05),
            name="scores",
        )(x)
        offsets = nn.Dense(4, kernel_init=nn.initializers.zeros, name="offsets")(x)
        return Predictions(logits, _BOX_OFFSET_UNIT * offsets)
