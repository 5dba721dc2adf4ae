"""U-Net (Ronneberger, Fischer and Brox 2015)."""

import flax.linen as nn

from drjax.models.backbones.vgg import staged_encoder
from drjax.models.layers import ConvNormRelu, ConvTranspose, JoinedConvNormRelu, class_scores
from drjax.models.segmenter import Segmenter
from drjax.ops.layout import Maps


class UNet(Segmenter):
    """An encoder, and its mirror with transposed convolutions and concatenated skips.

    `encoder` ("vgg16" or "plain"), `stages` and `width` go to `staged_encoder`.
    """

    encoder: str = "vgg16"
    stages: int = 5
    width: int = 64

    @property
    def stride(self) -> int:
        return 2 ** (self.stages - 1)

    @nn.compact
    def logits(self, images: Maps, train: bool) -> Maps:
        backbone = staged_encoder(self.encoder, self.stages, self.width)
        features = backbone(images, train)
        x = features[f"stage{self.stages}"]
        for stage in range(self.stages - 1, 0, -1):
            width = backbone.widths[stage - 1]
            x = ConvTranspose(width, 2, name=f"up{stage}")(x)
            skip = features[f"stage{stage}"]
            x = JoinedConvNormRelu(width, name=f"decode{stage}_1")(x, skip, train)
            for layer in range(2, backbone.depths[stage - 1] + 1):
                x = ConvNormRelu(width, name=f"decode{stage}_{layer}")(x, train)
        return class_scores(self.num_classes)(x)
