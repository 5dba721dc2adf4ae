"""FCN-8s (Long, Shelhamer and Darrell 2015), with the paper's extra skip from the input."""

import flax.linen as nn

from drjax.models.backbones.vgg import VGG
from drjax.models.layers import Conv
from drjax.models.segmenter import Segmenter
from drjax.ops.layout import Maps
from drjax.ops.pooling import max_pool
from drjax.ops.resize import upsample


class FCN(Segmenter):
    """Scores the maps of VGG-16, whose two hidden dense layers become convolutions.

    With `train=True` it needs a `dropout` random key.

    Attributes:
        hidden: The channels of fc6 and fc7. Pretrained weights need 4096.
    """

    hidden: int = 4096
    dropout: float = 0.5

    @property
    def stride(self) -> int:
        return 32

    @nn.compact
    def logits(self, images: Maps, train: bool) -> Maps:
        def scores(x: Maps, source: str) -> Maps:
            # VGG's features are large, so any start but zero gives wild first logits.
            zeros = nn.initializers.zeros
            return Conv(self.num_classes, 1, kernel_init=zeros, name=f"scores_{source}")(x)

        features = VGG(name="backbone")(images)
        x = max_pool(features[16])
        for name, size in (("fc6", 7), ("fc7", 1)):
            x = nn.relu(Conv(self.hidden, size, name=name)(x))
            x = nn.Dropout(self.dropout, deterministic=not train)(x)
        x = scores(x, "fc7")
        for source, stride in (("pool4", 8), ("pool3", 4)):
            x = upsample(x, 2) + scores(max_pool(features[stride]), source)
        return upsample(x, 8) + scores(images, "input")
