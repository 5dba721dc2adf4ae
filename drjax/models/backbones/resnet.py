"""ResNet (He et al. 2016), with timm's names for its layers."""

from typing import ClassVar

import flax.linen as nn
import jax

from drjax.models.backbones.base import Backbone, Features
from drjax.models.layers import BatchNorm, Conv
from drjax.models.stages import run_stage
from drjax.ops.layout import Maps
from drjax.ops.pooling import max_pool

_BLOCKS = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3), 50: (3, 4, 6, 3)}


class ResidualBlock(nn.Module):
    width: int
    bottleneck: bool
    stride: int
    first_dilation: int
    dilation: int

    @nn.compact
    def __call__(self, x: Maps, train: bool) -> Maps:
        return run_stage(ResidualBlock._layers, self, x, train=train)

    @nn.nowrap
    def _layers(self, x: Maps, train: bool) -> Maps:
        # Features, kernel size, stride and dilation of each convolution.
        spatial = (self.width, 3, self.stride, self.first_dilation)
        if self.bottleneck:
            layers = [(self.width, 1, 1, 1), spatial, (4 * self.width, 1, 1, 1)]
        else:
            layers = [spatial, (self.width, 3, 1, self.dilation)]
        y = x
        for number, layer in enumerate(layers, 1):
            y = Conv(*layer, use_bias=False, name=f"conv{number}")(nn.relu(y) if number > 1 else y)
            y = BatchNorm(name=f"bn{number}")(y, train)
        if self.stride > 1 or x.shape[-1] != y.shape[-1]:
            x = Conv(y.shape[-1], 1, self.stride, use_bias=False, name="downsample_0")(x)
            x = BatchNorm(name="downsample_1")(x, train)
        return nn.relu(x + y)


class ResNetStage(nn.Module):
    """Runs the residual blocks of `layer<index>`, for an index from 1 to 4."""

    depth: int
    index: int
    stride: int = 1
    dilation: int = 1

    @nn.compact
    def __call__(self, x: Maps, train: bool = False) -> Maps:
        for block in range(_BLOCKS[self.depth][self.index - 1]):
            # The convolution that gave up its stride still works at the earlier spacing.
            x = ResidualBlock(
                width=32 << self.index,
                bottleneck=self.depth >= 50,
                stride=1 if block else self.stride,
                first_dilation=self.dilation if block else max(1, self.dilation // 2),
                dilation=self.dilation,
                name=str(block),
            )(x, train)
        return x


class ResNet(Backbone):
    """Returns the stem's output at stride 2, and each residual stage's at strides 4 to 32.

    Attributes:
        depth: The number of layers is 18, 34 or 50.
        frozen_stages: No gradient reaches the stem or this many stages.
    """

    depth: int = 18
    frozen_stages: int = 0

    timm_head: ClassVar[tuple[str, ...]] = ("fc.",)

    @nn.compact
    def __call__(self, images: Maps, train: bool = False) -> Features:
        if self.depth not in _BLOCKS:
            raise ValueError(f"depth must be one of {tuple(_BLOCKS)}, not {self.depth}")
        x = Conv(64, 7, stride=2, use_bias=False, name="conv1")(images)
        features = {2: nn.relu(BatchNorm(name="bn1")(x, train))}
        x = max_pool(features[2], size=3)
        for index, stride in enumerate(self.kept_strides[1:], 1):
            dilation = self.dilation_at(stride)
            step = 2 if index > 1 and dilation == 1 else 1
            x = ResNetStage(self.depth, index, step, dilation, name=f"layer{index}")(x, train)
            if index == self.frozen_stages:
                x = jax.lax.stop_gradient(x)
            features[stride] = x
        return features


ENCODERS = {
    "resnet18": ResNet(depth=18, weights="timm/resnet18.tv_in1k"),
    "resnet34": ResNet(depth=34, weights="timm/resnet34.tv_in1k"),
    "resnet50": ResNet(depth=50, weights="timm/resnet50.a1_in1k"),
}
