"""EfficientNet-B0 (Tan and Le 2019), with timm's names for its layers."""

from typing import ClassVar, NamedTuple

import flax.linen as nn
import jax.numpy as jnp

from drjax.models.backbones.base import Backbone, Features
from drjax.models.layers import BatchNorm, Conv, DepthwiseConv
from drjax.models.stages import run_stage
from drjax.ops.layout import Maps


class _Stage(NamedTuple):
    stride: int  # This is measured from the image, not from the stage before.
    blocks: int
    features: int
    kernel_size: int
    expansion: int


_STAGES = (
    _Stage(stride=2, blocks=1, features=16, kernel_size=3, expansion=1),
    _Stage(stride=4, blocks=2, features=24, kernel_size=3, expansion=6),
    _Stage(stride=8, blocks=2, features=40, kernel_size=5, expansion=6),
    _Stage(stride=16, blocks=3, features=80, kernel_size=3, expansion=6),
    _Stage(stride=16, blocks=3, features=112, kernel_size=5, expansion=6),
    _Stage(stride=32, blocks=4, features=192, kernel_size=5, expansion=6),
    _Stage(stride=32, blocks=1, features=320, kernel_size=3, expansion=6),
)


class SqueezeExcite(nn.Module):
    """Scales each channel by a gate that is computed from the means of all channels."""

    hidden: int

    @nn.compact
    def __call__(self, x: Maps) -> Maps:
        means = x.mean((1, 2), jnp.float32, keepdims=True).astype(x.dtype)
        hidden = nn.silu(Conv(self.hidden, 1, name="conv_reduce")(means))
        return x * nn.sigmoid(Conv(x.shape[-1], 1, name="conv_expand")(hidden))


class MBConv(nn.Module):
    """Widens a map, filters and gates each channel, and narrows it again."""

    features: int
    kernel_size: int
    expansion: int
    stride: int
    dilation: int

    @nn.compact
    def __call__(self, x: Maps, train: bool) -> Maps:
        return run_stage(MBConv._layers, self, x, train=train)

    @nn.nowrap
    def _layers(self, x: Maps, train: bool) -> Maps:
        # A block that doesn't widen has one layer fewer, which shifts timm's names for the rest.
        norms = (BatchNorm(name=f"bn{number}") for number in (1, 2, 3))
        y, inputs, projection = x, x.shape[-1], "conv_pw"
        if self.expansion > 1:
            y = Conv(self.expansion * inputs, 1, use_bias=False, name="conv_pw")(y)
            y = nn.silu(next(norms)(y, train))
            projection = "conv_pwl"
        depthwise = DepthwiseConv(
            self.kernel_size, self.stride, self.dilation, use_bias=False, name="conv_dw"
        )
        y = nn.silu(next(norms)(depthwise(y), train))
        y = SqueezeExcite(inputs // 4, name="se")(y)
        y = Conv(self.features, 1, use_bias=False, name=projection)(y)
        y = next(norms)(y, train)
        return x + y if self.stride == 1 and inputs == self.features else y


class EfficientNet(Backbone):
    """Returns the output of the last block at each stride from 2 to 32."""

    timm_head: ClassVar[tuple[str, ...]] = ("conv_head.", "bn2.", "classifier.")

    @nn.compact
    def __call__(self, images: Maps, train: bool = False) -> Features:
        x = Conv(32, 3, stride=2, use_bias=False, name="conv_stem")(images)
        x = nn.silu(BatchNorm(name="bn1")(x, train))
        features, reached = {}, 2
        for index, stage in enumerate(_STAGES):
            if stage.stride > self.last_stride:
                break
            for block in range(stage.blocks):
                # The block that gave up its stride still works at the earlier spacing.
                x = MBConv(
                    stage.features,
                    stage.kernel_size,
                    stage.expansion,
                    stride=2 if reached < stage.stride <= self.output_stride else 1,
                    dilation=self.dilation_at(reached),
                    name=f"blocks_{index}_{block}",
                )(x, train)
                reached = stage.stride
            features[stage.stride] = x
        return features


ENCODERS = {"efficientnet_b0": EfficientNet(weights="timm/efficientnet_b0.ra_in1k")}
