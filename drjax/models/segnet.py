"""SegNet (Badrinarayanan, Kendall and Cipolla 2017)."""

from typing import Any

import flax.linen as nn

from drjax.models.backbones import ENCODERS
from drjax.models.backbones.vgg import VGG
from drjax.models.layers import ConvNormRelu, class_scores
from drjax.models.segmenter import Segmenter
from drjax.ops.layout import Maps
from drjax.ops.pooling import max_pool, max_positions, max_unpool

# Fine detail reaches the decoder only as the positions that values are unpooled to. Values that
# start near 1 show those positions clearly, where half of the usual ones are 0 and the rest noise.
_BEFORE_UNPOOLING: dict[str, Any] = {"initial_scale": 0.5, "initial_bias": 1.0}


class SegNet(Segmenter):
    """Mirrors an encoder with a decoder that unpools to the positions of the encoder's maxima.

    Attributes:
        encoder: Only "vgg16" and "plain" have the pooling that this needs.
        stages: How many stages the encoder has, up to five.
        width: The channels of its first stage. Pretrained weights need 64.
    """

    encoder: str = "vgg16"
    stages: int = 5
    width: int = 64

    @property
    def stride(self) -> int:
        return 2**self.stages

    @nn.compact
    def logits(self, images: Maps, train: bool) -> Maps:
        encoder = ENCODERS.get(self.encoder)
        if not isinstance(encoder, VGG):
            raise ValueError(
                "SegNet reverses its encoder's max pooling, so encoder must be 'vgg16' or 'plain', "
                f"not {self.encoder!r}. UNet takes any encoder"
            )
        backbone = encoder.resized(self.stages, self.width).copy(name="backbone")
        features = backbone(images, train)
        x = max_pool(features[2 ** (self.stages - 1)])
        for stage in range(self.stages, 0, -1):
            x = max_unpool(x, max_positions(features[2 ** (stage - 1)]))
            # A stage's last layer narrows to the stage below; the score layer ends the first.
            widths = [backbone.widths[stage - 1]] * (backbone.depths[stage - 1] - 1)
            if stage > 1:
                widths.append(backbone.widths[stage - 2])
            for layer, width in enumerate(widths, 1):
                is_unpooled_next = stage > 1 and layer == len(widths)
                start = _BEFORE_UNPOOLING if is_unpooled_next else {}
                x = ConvNormRelu(width, **start, name=f"decode{stage}_{layer}")(x, train)
        return class_scores(self.num_classes, kernel_size=3)(x)
