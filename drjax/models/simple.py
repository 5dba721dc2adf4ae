"""The paper's smallest encoder-decoder."""

import flax.linen as nn

from drjax.models.layers import Conv, ConvTranspose, class_scores
from drjax.models.segmenter import Segmenter
from drjax.ops.layout import Maps
from drjax.ops.pooling import max_pool


class Simple(Segmenter):
    """`depth` times convolution and pooling, then as many 4x4 transposed convolutions."""

    depth: int = 2
    width: int = 64

    @property
    def stride(self) -> int:
        return 2**self.depth

    @nn.compact
    def logits(self, images: Maps, train: bool) -> Maps:
        x = images
        for level in range(1, self.depth + 1):
            # ReLU and the maximum commute, and this order rectifies a quarter of the pixels.
            x = nn.relu(max_pool(Conv(self.width, name=f"down{level}")(x)))
        for level in range(self.depth, 0, -1):
            x = nn.relu(ConvTranspose(self.width, 4, name=f"up{level}")(x))
        return class_scores(self.num_classes)(x)
