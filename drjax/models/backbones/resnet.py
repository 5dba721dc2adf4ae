"""ResNet (He et al. 2016), with timm's names for its layers."""

import flax.linen as nn
import jax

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
    """The residual blocks of `layer<index>`, for an index from 1 to 4."""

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


class ResNet(nn.Module):
    """Returns `stem` (stride 2) and `layer1` (stride 4) up to `layer<last_stage>`.

    Attributes:
        depth: 18, 34 or 50.
        output_stride: stages that would pass it are dilated instead.
        frozen_stages: no gradient reaches the stem or this many stages.
    """

    depth: int = 18
    output_stride: int = 32
    last_stage: int = 4
    frozen_stages: int = 0

    @nn.compact
    def __call__(self, images: Maps, train: bool = False) -> dict[str, Maps]:
        if self.depth not in _BLOCKS:
            raise ValueError(f"depth must be one of {tuple(_BLOCKS)}, not {self.depth}")
        x = Conv(64, 7, stride=2, use_bias=False, name="conv1")(images)
        features = {"stem": nn.relu(BatchNorm(name="bn1")(x, train))}
        x = max_pool(features["stem"], size=3)
        for index in range(1, self.last_stage + 1):
            dilation = max(1, (2 << index) // self.output_stride)
            stride = 2 if index > 1 and dilation == 1 else 1
            x = ResNetStage(self.depth, index, stride, dilation, name=f"layer{index}")(x, train)
            if index == self.frozen_stages:
                x = jax.lax.stop_gradient(x)
            features[f"layer{index}"] = x
        return features
