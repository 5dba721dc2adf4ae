"""The segmenters in ordinary PyTorch, on the weights of their Flax twins."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from flax.traverse_util import flatten_dict
from torch import Tensor
from torch.nn import functional

_VGG_DEPTHS = (2, 2, 3, 3, 3)


class TorchNetwork(torch.nn.Module):
    """Takes NCHW tensors in the `channels_last` memory format."""

    def __init__(self, variables: Mapping[str, Any]) -> None:
        super().__init__()
        self.weights = torch.nn.ParameterDict()
        for name, value in flatten_dict(variables["params"], sep="/").items():
            self.weights[name] = _as_torch(name, np.array(value))
        for name, value in flatten_dict(variables.get("batch_stats", {}), sep="/").items():
            self.register_buffer(name, torch.tensor(np.array(value)))

    def compiled(self) -> Any:
        return torch.compile(self, dynamic=False)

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

    def resnet(self, images: Tensor, name: str, stages: int) -> list[Tensor]:
        """The outputs of the stem and of each stage."""
        maps = [self.norm(self.conv(images, f"{name}/conv1", 2), f"{name}/bn1").relu_()]
        x = functional.max_pool2d(maps[0], 3, 2, 1)
        for index in range(1, stages + 1):
            maps.append(x := self.residual_stage(x, f"{name}/layer{index}", min(index, 2)))
        return maps

    def residual_stage(self, x: Tensor, stage: str, stride: int, dilation: int = 1) -> Tensor:
        for block in range(6):
            name, spatial = f"{stage}/{block}", (1, dilation) if block else (stride, 1)
            if f"{name}/conv1/kernel" not in self.weights:
                break
            is_bottleneck = f"{name}/conv3/kernel" in self.weights
            layers = [(1, 1), spatial, (1, 1)] if is_bottleneck else [spatial, (1, dilation)]
            y = x
            for number, layer in enumerate(layers, 1):
                y = self.conv(y.relu_() if number > 1 else y, f"{name}/conv{number}", *layer)
                y = self.norm(y, f"{name}/bn{number}")
            if x.shape != y.shape:
                x = self.norm(self.conv(x, f"{name}/downsample_0", stride), f"{name}/downsample_1")
            x = y.add_(x).relu_()
        return x


class TorchSegmenter(TorchNetwork):
    stride: int

    def forward(self, images: Tensor) -> Tensor:
        height, width = images.shape[2:]
        padded = functional.pad(images, (0, -width % self.stride, 0, -height % self.stride))
        return self.logits(padded)[:, :, :height, :width]

    def logits(self, images: Tensor) -> Tensor:
        raise NotImplementedError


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
        _, detail, _, x = self.resnet(images, "backbone", 3)
        x = self.residual_stage(x, "backbone/layer4", stride=1, dilation=2)
        branches = [self.conv_norm_relu(x, "aspp/pointwise")]
        branches += [self.conv_norm_relu(x, f"aspp/rate{rate}", rate) for rate in (6, 12, 18)]
        x = _upsample(self.conv_norm_relu(torch.cat(branches, 1), "aspp/project"), 4)
        x = torch.cat([x, self.conv_norm_relu(detail, "detail")], 1)
        x = self.conv_norm_relu(self.conv_norm_relu(x, "decode1"), "decode2")
        return _upsample(self.conv(x, "scores"), 4)


class LesionNet(TorchSegmenter):
    stride = 32

    def logits(self, images: Tensor) -> Tensor:
        maps = self.resnet(images, "backbone", 3)
        coarse = functional.pad(functional.avg_pool2d(images, 4), (24,) * 4)
        x = self.resnet(coarse, "context_backbone", 2)[-1]
        x = self.conv_norm_relu(x, "context")[..., 3:-3, 3:-3]
        for level in ("layer3", "layer2", "layer1", "stem"):
            x = _upsample(self.conv(x, "narrow") if level == "stem" else x, 2)
            x = self.conv_norm_relu(
                self.conv(maps.pop(), f"lateral_{level}") + x, f"decode_{level}"
            )
        # Flax orders a block's channels by position first, and PyTorch by class.
        detail = self.conv(x, "detail").unflatten(1, (4, -1)).transpose(1, 2).flatten(1, 2)
        return _upsample(self.conv(x, "scores"), 2) + functional.pixel_shuffle(detail, 2)


SEGMENTERS = {twin.__name__: twin for twin in (Simple, FCN, UNet, SegNet, DeepLabV3Plus, LesionNet)}


def _upsample(x: Tensor, factor: int) -> Tensor:
    return functional.interpolate(x, scale_factor=factor, mode="bilinear")


def _as_torch(name: str, value: np.ndarray) -> Tensor:
    tensor = torch.from_numpy(value)
    if value.ndim != 4:
        return tensor
    transposed = name.startswith("up")
    tensor = tensor.flip(0, 1).permute(2, 3, 0, 1) if transposed else tensor.permute(3, 2, 0, 1)
    return tensor.contiguous(memory_format=torch.channels_last)
