"""ConvNeXt (Liu et al. 2022), with timm's names for its layers."""

from typing import ClassVar

import flax.linen as nn

from drjax.models.backbones.base import Backbone, Features
from drjax.models.layers import MLP, SMALL_NORMAL, DepthwiseConv, PatchConv, layer_norm
from drjax.models.stages import run_stage
from drjax.ops.layout import Maps


class ConvNeXtBlock(nn.Module):
    """Adds to a map its 7x7 depthwise convolution, passed through an MLP at each pixel."""

    dilation: int

    @nn.compact
    def __call__(self, x: Maps) -> Maps:
        return run_stage(ConvNeXtBlock._layers, self, x)

    @nn.nowrap
    def _layers(self, x: Maps) -> Maps:
        y = DepthwiseConv(7, dilation=self.dilation, kernel_init=SMALL_NORMAL, name="conv_dw")(x)
        y = MLP(name="mlp")(layer_norm(y, "norm"))
        gamma = self.param("gamma", nn.initializers.constant(1e-6), x.shape[-1:])
        return x + gamma.astype(x.dtype) * y


class ConvNeXtStage(nn.Module):
    """Runs `depth` blocks. If `downsample` is set, it first halves the map or dilates instead."""

    depth: int
    width: int
    downsample: bool
    dilation: int

    @nn.compact
    def __call__(self, x: Maps) -> Maps:
        if self.downsample:
            # The convolution that gave up its stride still works at the earlier spacing.
            spacing = self.dilation // 2 if self.dilation > 1 else None
            x = layer_norm(x, "downsample_0")
            x = PatchConv(self.width, 2, spacing, name="downsample_1")(x)
        for block in range(self.depth):
            x = ConvNeXtBlock(self.dilation, name=f"blocks_{block}")(x)
        return x


class ConvNeXt(Backbone):
    """Returns each stage's output, at strides 4 to 32. The defaults are ConvNeXt-Tiny's."""

    depths: tuple[int, ...] = (3, 3, 9, 3)
    widths: tuple[int, ...] = (96, 192, 384, 768)

    strides: ClassVar[tuple[int, ...]] = (4, 8, 16, 32)

    @nn.compact
    def __call__(self, images: Maps, train: bool = False) -> Features:
        x = layer_norm(PatchConv(self.widths[0], 4, name="stem_0")(images), "stem_1")
        features = {}
        for index, stride in enumerate(self.kept_strides):
            features[stride] = x = ConvNeXtStage(
                self.depths[index],
                self.widths[index],
                downsample=index > 0,
                dilation=self.dilation_at(stride),
                name=f"stages_{index}",
            )(x)
        return features


ENCODERS = {"convnext_tiny": ConvNeXt(weights="timm/convnext_tiny.in12k_ft_in1k")}
