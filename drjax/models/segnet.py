"""SegNet (Badrinarayanan, Kendall and Cipolla 2017)."""

from typing import Any

import flax.linen as nn

from drjax.models.backbones.vgg import staged_encoder
from drjax.models.layers import ConvNormRelu, class_scores
from drjax.models.segmenter import Segmenter
from drjax.ops.layout import Maps
from drjax.ops.pooling import max_positions, max_unpool

# Fine detail reaches the decoder only as the positions that values are unpooled to. Values that
# start near 1 show those positions clearly, where half of the usual ones are 0 and the rest noise.
_BEFORE_UNPOOLING: dict[str, Any] = {"initial_scale": 0.5, "initial_bias": 1.0}


class SegNet(Segmenter):
    """An encoder, and its mirror that unpools to the positions of the encoder's maxima.

    `encoder` ("vgg16" or "plain"), `stages` and `width` go to `staged_encoder`.
    """

    encoder: str = "vgg16"
    stages: int = 5
    width: int = 64

    @property
    def stride(self) -> int:
        return 2**self.stages

    @nn.compact
    def logits(self, images: Maps, train: bool) -> Maps:
        backbone = staged_encoder(self.encoder, self.stages, self.width)
        features = backbone(images, train)
        x = features[f"pool{self.stages}"]
        for stage in range(self.stages, 0, -1):
            x = max_unpool(x, max_positions(features[f"stage{stage}"]))
            # A stage's last layer narrows to the stage below; the score layer ends the first.
            widths = [backbone.widths[stage - 1]] * (backbone.depths[stage - 1] - 1)
            widths += [backbone.widths[stage - 2]] if stage > 1 else []
            for layer, width in enumerate(widths, 1):
                is_unpooled_next = stage > 1 and layer == len(widths)
                start = _BEFORE_UNPOOLING if is_unpooled_next else {}
                x = ConvNormRelu(width, **start, name=f"decode{stage}_{layer}")(x, train)
        return class_scores(self.num_classes, kernel_size=3)(x)
