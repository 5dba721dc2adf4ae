"""VGG-16 (Simonyan and Zisserman 2015), and a plain encoder of the same form."""

import flax.linen as nn

from drjax.models.layers import Conv, ConvNormRelu
from drjax.models.stages import run_stage
from drjax.ops.layout import Maps
from drjax.ops.pooling import max_pool


class VGG(nn.Module):
    """Stages of 3x3 convolutions with 2x2 max pooling between them.

    Returns `stage1`, `stage2`, ... and their pooled forms `pool1`, `pool2`, ...
    The defaults are VGG-16.
    """

    depths: tuple[int, ...] = (2, 2, 3, 3, 3)
    widths: tuple[int, ...] = (64, 128, 256, 512, 512)
    batch_norm: bool = False

    @nn.compact
    def __call__(self, x: Maps, train: bool = False) -> dict[str, Maps]:
        features = {}
        for stage in range(1, len(self.depths) + 1):
            features[f"stage{stage}"] = x = run_stage(VGG._stage, self, x, stage=stage, train=train)
            features[f"pool{stage}"] = x = max_pool(x)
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


def staged_encoder(kind: str, stages: int, width: int) -> VGG:
    """The `backbone` of U-Net and SegNet.

    Args:
        kind: "vgg16", or "plain" for two conv-BN-ReLU layers a stage.
        stages: how many, up to five.
        width: the first stage's channels. Pretrained VGG-16 weights need 64.
    """
    if kind not in ("vgg16", "plain"):
        raise ValueError(f"encoder must be 'vgg16' or 'plain', not {kind!r}")
    if not 1 <= stages <= len(VGG.depths):
        raise ValueError(f"stages must be from 1 to {len(VGG.depths)}, not {stages}")
    depths = VGG.depths[:stages] if kind == "vgg16" else (2,) * stages
    widths = tuple(full * width // 64 for full in VGG.widths[:stages])
    return VGG(depths, widths, batch_norm=kind == "plain", name="backbone")
