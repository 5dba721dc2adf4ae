"""LesionNet: a shallow encoder for fine detail, helped by a coarse look at its surroundings."""

import flax.linen as nn
from flax.linen.kw_only_dataclasses import field

from drjax.models.backbones import encoder_or_resnet
from drjax.models.backbones.base import skip_at
from drjax.models.backbones.resnet import ResNet
from drjax.models.layers import HE_NORMAL, BatchNorm, Conv, ConvNormRelu
from drjax.models.segmenter import Segmenter
from drjax.ops.layout import Maps, depth_to_space, pad_all_round
from drjax.ops.resize import average_pool, upsample

_CONTEXT_SCALE = 4
_BLANK_MARGIN = 24
_RARE = nn.initializers.constant(-4.0)
# The decoder's layers at each stride are named after a ResNet's stages, whatever the encoder.
_LEVELS = {16: "layer3", 8: "layer2", 4: "layer1", 2: "stem"}


class LesionNet(Segmenter):
    """Cuts an encoder after stride 16, and sums its maps top-down to stride 2, with a 3x3 each.

    Its outputs are meant for independent sigmoids, so there is no background class.

    The optic disc, large haemorrhages and the dark fovea don't fit in a small training crop. So a
    second, shorter encoder sees the image at a quarter of its scale. In training it takes
    `surroundings`: a wider view with the same centre, already at that scale.

    Attributes:
        depth: Both ResNets have this many layers, unless an `encoder` is given.
        features: The decoder has this many channels, and half as many at stride 2.
        context: Whether there is the coarse branch.
        encoder: A name in `drjax.models.backbones.ENCODERS`, for both branches.
    """

    num_classes: int = 5
    depth: int = 18
    features: int = 64
    context: bool = True
    encoder: str | None = None
    head: str = field(default="sigmoid", kw_only=True)

    @property
    def stride(self) -> int:
        return 32 if self.context else 16

    @property
    def context_scale(self) -> int | None:
        return _CONTEXT_SCALE if self.context else None

    @nn.compact
    def logits(self, images: Maps, train: bool, surroundings: Maps | None = None) -> Maps:
        encoder = encoder_or_resnet(self.encoder, self.depth)
        maps = encoder.copy(last_stride=16, name="backbone")(images, train)
        x = self._context(images, surroundings, train) if self.context else None
        for stride, level in _LEVELS.items():
            width = self.features // 2 if level == "stem" else self.features
            y = Conv(width, 1, name=f"lateral_{level}")(skip_at(stride, maps, images))
            if not isinstance(encoder, ResNet):
                # Other encoders' maps differ widely in scale, and the largest would swamp the sum.
                y = BatchNorm(name=f"lateral_norm_{level}")(y, train)
            if x is not None:
                x = x if x.shape[-1] == width else Conv(width, 1, name="narrow")(x)
                y += upsample(x, 2)
            x = ConvNormRelu(width, kernel_init=HE_NORMAL, name=f"decode_{level}")(y, train)
        assert x is not None
        small = nn.initializers.normal(0.01)
        scores = Conv(self.num_classes, 1, kernel_init=small, bias_init=_RARE, name="scores")(x)
        # Each pixel of a block could have its own scores alone, but edges then stay stepped.
        detail = Conv(4 * self.num_classes, 1, kernel_init=nn.initializers.zeros, name="detail")(x)
        return upsample(scores, 2) + depth_to_space(detail, 2)

    def _context(self, images: Maps, surroundings: Maps | None, train: bool) -> Maps:
        coarse = surroundings
        if coarse is None:
            # Training never uses the cells at the edge, whose convolutions saw padding.
            coarse = pad_all_round(average_pool(images, _CONTEXT_SCALE), _BLANK_MARGIN)
        encoder = encoder_or_resnet(self.encoder, self.depth)
        backbone = encoder.copy(last_stride=8, name="context_backbone")
        x = backbone(coarse.astype(images.dtype), train)[8]
        x = ConvNormRelu(self.features, kernel_init=HE_NORMAL, name="context")(x, train)
        rows, columns = (side // self.stride for side in images.shape[1:3])
        top, left = (x.shape[1] - rows) // 2, (x.shape[2] - columns) // 2
        return x[:, top : top + rows, left : left + columns]
