"""The paper's smallest encoder-decoder."""

import functools
from typing import Any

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
        for level in range(self.depth, 1, -1):
            x = ConvTranspose(self.width, 4, name=f"up{level}")(x, nn.relu)
        # Scored inside the last layer, so the wide map at full size is never stored.
        scores = class_scores(self.num_classes)
        if self.is_initializing():
            scores(x)
        score: Any = functools.partial(scores.apply, {"params": scores.variables["params"]})
        return ConvTranspose(self.width, 4, name="up1")(x, lambda y: score(nn.relu(y)))
