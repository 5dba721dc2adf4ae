"""The segmenters in ordinary PyTorch, on the weights of their Flax twins."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from flax.traverse_util import flatten_dict
from torch import Tensor
from torch.nn import functional

_VGG_DEPTHS = (2, 2, 3, 3, 3)


class TorchSegmenter(torch.nn.Module):
    """Takes and returns NCHW tensors in the `channels_last` memory format."""

    stride: int

    def __init__(self, variables: Mapping[str, Any]) -> None:
        super().__init__()
        self.weights = torch.nn.ParameterDict()
        for name, value in flatten_dict(variables["params"], sep="/").items():
            self.weights[name] = _as_torch(name, np.array(value))
        for name, value in flatten_dict(variables.get("batch_stats", {}), sep="/").items():
            self.register_buffer(name, torch.tensor(np.array(value)))

    def forward(self, images: Tensor) -> Tensor:
        height, width = images.shape[2:]
        padded = functional.pad(images, (0, -width % self.stride, 0, -height % self.stride))
        return self.logits(padded)[:, :, :height, :width]

    def logits(self, images: Tensor) -> Tensor:
        raise NotImplementedError

    def conv(self, x: Tensor, name: str, stride: int = 1, dilation: int = 1) -> Tensor:
        kernel, bias = self.weights[f"{name}/kernel"], self.weights.get(f"{name}/bias")
        return functional.conv2d(x, kernel, bias, stride, kernel.shape[2] // 2 * dilation, dilation)

    def conv_transpose(self, x: Tensor, name: str) -> Tensor:
        kernel, bias = self.weights[f"{name}/kernel"], self.weights[f"{name}/bias"]
        return functional.conv_transpose2d(x, kernel, bias, 2, kernel.shape[2] // 2 - 1)

    def norm(self, x: Tensor, name: str) -> Tensor:
        statistics = getattr(self, f"{name}/mean"), getattr(self, f"{name}/var")
        scale, bias = self.weights[f"{name}/scale"], self.weights[f"{name}/bias"]
        return functional.batch_norm(x, *statistics, scale, bias, self.training)

    def conv_norm_relu(self, x: Tensor, name: str, dilation: int = 1) -> Tensor:
        return self.norm(self.conv(x, f"{name}/conv", 1, dilation), f"{name}/norm").relu_()

    def vgg_stage(self, x: Tensor, stage: int) -> Tensor:
        for layer in range(1, _VGG_DEPTHS[stage - 1] + 1):
            x = self.conv(x, f"backbone/conv{stage}_{layer}").relu_()
        return x

    def decoder_stage(self, x: Tensor, stage: int, layers: int) -> Tensor:
        for layer in range(1, layers + 1):
            x = self.conv_norm_relu(x, f"decode{stage}_{layer}")
        return x


class Simple(TorchSegmenter):
    stride = 4

    def logits(self, images: Tensor) -> Tensor:
        x = images
        for level in (1, 2):
            x = functional.max_pool2d(self.conv(x, f"down{level}"), 2).relu_()
        for level in (2, 1):
            x = self.conv_transpose(x, f"up{level}").relu_()
        return self.conv(x, "scores")


class FCN(TorchSegmenter):
    stride = 32

    def logits(self, images: Tensor) -> Tensor:
        pools = [images]
        for stage in range(1, 6):
            pools.append(functional.max_pool2d(self.vgg_stage(pools[-1], stage), 2))
        x = pools[5]
        for name in ("fc6", "fc7"):
            x = functional.dropout(self.conv(x, name).relu_(), 0.5, self.training)
        x = self.conv(x, "scores_fc7")
        for stage in (4, 3):
            x = _upsample(x, 2) + self.conv(pools[stage], f"scores_pool{stage}")
        return _upsample(x, 8) + self.conv(images, "scores_input")


class UNet(TorchSegmenter):
    stride = 16

    def logits(self, images: Tensor) -> Tensor:
        skips = [self.vgg_stage(images, 1)]
        for stage in range(2, 6):
            skips.append(self.vgg_stage(functional.max_pool2d(skips[-1], 2), stage))
        x = skips.pop()
        for stage in range(4, 0, -1):
            x = torch.cat([self.conv_transpose(x, f"up{stage}"), skips.pop()], 1)
            x = self.decoder_stage(x, stage, _VGG_DEPTHS[stage - 1])
        return self.conv(x, "scores")


class SegNet(TorchSegmenter):
    stride = 32

    def logits(self, images: Tensor) -> Tensor:
        x, indices = images, []
        for stage in range(1, 6):
            x, where = functional.max_pool2d(self.vgg_stage(x, stage), 2, return_indices=True)
            indices.append(where)
        for stage in range(5, 0, -1):
            x = functional.max_unpool2d(x, indices.pop(), (2, 2))
            x = self.decoder_stage(x, stage, _VGG_DEPTHS[stage - 1] - (stage == 1))
        return self.conv(x, "scores")


class DeepLabV3Plus(TorchSegmenter):
    stride = 16

    def logits(self, images: Tensor) -> Tensor:
        x = self.norm(self.conv(images, "backbone/conv1", 2), "backbone/bn1").relu_()
        detail = x = self._stage(functional.max_pool2d(x, 3, 2, 1), 1, stride=1)
        x = self._stage(self._stage(self._stage(x, 2, stride=2), 3, stride=2), 4, 1, dilation=2)
        branches = [self.conv_norm_relu(x, "aspp/pointwise")]
        branches += [self.conv_norm_relu(x, f"aspp/rate{rate}", rate) for rate in (6, 12, 18)]
        x = _upsample(self.conv_norm_relu(torch.cat(branches, 1), "aspp/project"), 4)
        x = torch.cat([x, self.conv_norm_relu(detail, "detail")], 1)
        x = self.conv_norm_relu(self.conv_norm_relu(x, "decode1"), "decode2")
        return _upsample(self.conv(x, "scores"), 4)

    def _stage(self, x: Tensor, index: int, stride: int, dilation: int = 1) -> Tensor:
        for block, options in enumerate([(stride, 1), (1, dilation)]):
            name = f"backbone/layer{index}/{block}"
            y = self.norm(self.conv(x, f"{name}/conv1", *options), f"{name}/bn1").relu_()
            y = self.norm(self.conv(y, f"{name}/conv2", 1, dilation), f"{name}/bn2")
            if x.shape != y.shape:
                x = self.norm(self.conv(x, f"{name}/downsample_0", stride), f"{name}/downsample_1")
            x = y.add_(x).relu_()
        return x


TWINS = {twin.__name__: twin for twin in (Simple, FCN, UNet, SegNet, DeepLabV3Plus)}


def _upsample(x: Tensor, factor: int) -> Tensor:
    return functional.interpolate(x, scale_factor=factor, mode="bilinear")


def _as_torch(name: str, value: np.ndarray) -> Tensor:
    tensor = torch.from_numpy(value)
    if value.ndim != 4:
        return tensor
    transposed = name.startswith("up")
    tensor = tensor.flip(0, 1).permute(2, 3, 0, 1) if transposed else tensor.permute(3, 2, 0, 1)
    return tensor.contiguous(memory_format=torch.channels_last)
