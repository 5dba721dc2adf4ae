"""What every backbone offers to the decoders and to the loader of pretrained weights."""

import re
from typing import ClassVar

import flax.linen as nn
import numpy as np
from jaxtyping import Shaped

from drjax.ops.layout import Maps, space_to_depth

# Feature maps by their stride. A dilated map keeps the stride that it would otherwise have had.
Features = dict[int, Maps]
# The names of the modules that hold a variable, from the backbone down, and then its own.
VariablePath = tuple[str, ...]

_TIMM_LEAVES = {"kernel": "weight", "scale": "weight", "mean": "running_mean", "var": "running_var"}


class Backbone(nn.Module, kw_only=True):
    """Maps normalised images to feature maps by stride, in the images' dtype.

    Attributes:
        output_stride: Stages that would pass it are dilated instead.
        last_stride: Stages past it are left out, and have no variables.
        weights: A Hugging Face repository of weights that fit, if there is one.
        strides: The strides of the maps. They double each time, and include 4, 8 and 16.
        output_strides: The values that `output_stride` may take.
        timm_head: The prefixes of the tensors that only timm's classifier needs.
    """

    output_stride: int = 32
    last_stride: int = 32
    weights: str | None = None

    strides: ClassVar[tuple[int, ...]] = (2, 4, 8, 16, 32)
    output_strides: ClassVar[tuple[int, ...]] = (8, 16, 32)
    timm_head: ClassVar[tuple[str, ...]] = ("head.",)

    def __post_init__(self) -> None:
        if self.output_stride not in self.output_strides:
            raise ValueError(
                f"{type(self).__name__}'s output_stride must be one of {self.output_strides}, "
                f"not {self.output_stride}"
            )
        super().__post_init__()

    def __call__(self, images: Maps, train: bool = False) -> Features:
        raise NotImplementedError

    @property
    def kept_strides(self) -> tuple[int, ...]:
        """These are the strides of the maps that a call returns."""
        return tuple(stride for stride in self.strides if stride <= self.last_stride)

    @nn.nowrap
    def dilation_at(self, stride: int) -> int:
        """Returns the dilation that keeps the stage of this stride within `output_stride`."""
        return max(1, stride // self.output_stride)

    @classmethod
    def timm_name(cls, path: VariablePath) -> str:
        """Returns timm's name for a variable, reading a module `blocks_3` as `blocks.3`."""
        *modules, leaf = path
        modules = [re.sub(r"_(\d+)", r".\1", module) for module in modules]
        return ".".join([*modules, _TIMM_LEAVES.get(leaf, leaf)])

    @classmethod
    def from_timm(cls, name: str, tensor: Shaped[np.ndarray, "..."]) -> Shaped[np.ndarray, "..."]:
        """Moves the axes of timm's tensor into Flax's order, which puts a kernel's outputs last."""
        if not name.endswith(".weight"):
            return tensor
        return tensor.transpose(2, 3, 1, 0) if tensor.ndim == 4 else tensor.T


def skip_at(stride: int, features: Features, images: Maps) -> Maps:
    """Returns the map of this stride, or the pixels of each cell if the backbone starts coarser.

    The smallest lesions are finer than such a backbone's first map.
    """
    return features[stride] if stride in features else space_to_depth(images, stride)
