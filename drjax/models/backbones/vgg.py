"""VGG-16 (Simonyan and Zisserman 2015), and a plain encoder of the same form."""

from typing import ClassVar

import flax.linen as nn

from drjax.models.backbones.base import Backbone, Features, VariablePath
from drjax.models.layers import Conv, ConvNormRelu
from drjax.models.stages import run_stage
from drjax.ops.layout import Maps
from drjax.ops.pooling import max_pool


class VGG(Backbone):
    """Runs stages of 3x3 convolutions with 2x2 max pooling between them.

    Each map is a stage's output before its pooling. The defaults are VGG-16's.
    """

    depths: tuple[int, ...] = (2, 2, 3, 3, 3)
    widths: tuple[int, ...] = (64, 128, 256, 512, 512)
    batch_norm: bool = False

    strides: ClassVar[tuple[int, ...]] = (1, 2, 4, 8, 16)
    output_strides: ClassVar[tuple[int, ...]] = (16, 32)
    # torchvision calls its dense layers `classifier`.
    timm_head: ClassVar[tuple[str, ...]] = ("pre_logits.", "head.", "classifier.")

    @nn.compact
    def __call__(self, images: Maps, train: bool = False) -> Features:
        x, features = images, {}
        for stage, stride in enumerate(self.kept_strides, 1):
            if stage > 1:
                x = max_pool(x)
            features[stride] = x = run_stage(VGG._stage, self, x, stage=stage, train=train)
        return features

    @nn.nowrap
    def _stage(self, x: Maps, stage: int, train: bool) -> Maps:
        for layer in range(1, self.depths[stage - 1] + 1):
            width, name = self.widths[stage - 1], f"conv{stage}_{layer}"
            if self.batch_norm:
                x = ConvNormRelu(width, name=name)(x, train)
            else:
                x = nn.relu(Conv(width, name=name)(x))
        return x

    @nn.nowrap
    def resized(self, stages: int, width: int) -> VGG:
        """Returns an unbound copy with this many stages, whose first has `width` channels."""
        if not 1 <= stages <= len(self.depths):
            raise ValueError(f"stages must be from 1 to {len(self.depths)}, not {stages}")
        widths = tuple(full * width // self.widths[0] for full in self.widths)
        return self.clone(widths=widths, last_stride=self.strides[stages - 1])

    @classmethod
    def timm_name(cls, path: VariablePath) -> str:
        layer, *rest = path
        return super().timm_name((_timm_layers().get(layer, layer), *rest))


def _timm_layers() -> dict[str, str]:
    """Pairs our layers with timm's, whose numbers count each ReLU and pooling too."""
    layers, index = {"fc6": "pre_logits.fc1", "fc7": "pre_logits.fc2"}, 0
    for stage, depth in enumerate(VGG.depths, 1):
        for layer in range(1, depth + 1):
            layers[f"conv{stage}_{layer}"] = f"features.{index}"
            index += 2
        index += 1
    return layers


ENCODERS = {
    "vgg16": VGG(weights="timm/vgg16.tv_in1k"),
    "plain": VGG(depths=(2, 2, 2, 2, 2), batch_norm=True),
}
