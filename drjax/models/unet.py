"""U-Net (Ronneberger, Fischer and Brox 2015)."""

import flax.linen as nn

from drjax.models.backbones import get_encoder
from drjax.models.backbones.base import Backbone, skip_at
from drjax.models.backbones.vgg import VGG
from drjax.models.layers import ConvNormRelu, ConvTranspose, JoinedConvNormRelu, class_scores
from drjax.models.segmenter import Segmenter
from drjax.ops.layout import Maps

# These size the decoder at strides 1 to 16, for an encoder that can't be mirrored.
_DECODER_WIDTHS = (16, 32, 64, 128, 256)
_DECODER_DEPTHS = (2, 2, 2, 2, 2)


class UNet(Segmenter):
    """Decodes an encoder's maps with transposed convolutions and concatenated skips.

    The decoder mirrors "vgg16" and "plain". Under any other encoder it has two layers a level.

    Attributes:
        encoder: A name in `drjax.models.backbones.ENCODERS`.
        stages: How many stages "vgg16" or "plain" has, up to five.
        width: The channels of their first stage. Pretrained weights need 64.
    """

    encoder: str = "vgg16"
    stages: int = 5
    width: int = 64

    @property
    def stride(self) -> int:
        return self._encoder().kept_strides[-1]

    @nn.compact
    def logits(self, images: Maps, train: bool) -> Maps:
        backbone = self._encoder().copy(name="backbone")
        if isinstance(backbone, VGG):
            widths, depths = backbone.widths, backbone.depths
        else:
            widths, depths = _DECODER_WIDTHS, _DECODER_DEPTHS
        features = backbone(images, train)
        x = features[self.stride]
        for stage in range(self.stride.bit_length() - 1, 0, -1):
            width = widths[stage - 1]
            x = ConvTranspose(width, 2, name=f"up{stage}")(x)
            skip = skip_at(2 ** (stage - 1), features, images)
            x = JoinedConvNormRelu(width, name=f"decode{stage}_1")(x, skip, train)
            for layer in range(2, depths[stage - 1] + 1):
                x = ConvNormRelu(width, name=f"decode{stage}_{layer}")(x, train)
        return class_scores(self.num_classes)(x)

    @nn.nowrap
    def _encoder(self) -> Backbone:
        backbone = get_encoder(self.encoder)
        if isinstance(backbone, VGG):
            return backbone.resized(self.stages, self.width)
        if (self.stages, self.width) != (UNet.stages, UNet.width):
            raise ValueError(
                "stages and width apply only to the encoders 'vgg16' and 'plain', "
                f"not to {self.encoder!r}"
            )
        return backbone
