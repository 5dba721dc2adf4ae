"""DINOv2 (Oquab et al. 2024), a vision transformer, with timm's names for its layers."""

from typing import ClassVar

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from drjax.models.backbones.base import Backbone, Features, VariablePath
from drjax.models.layers import MLP, SMALL_NORMAL, PatchConv, dense, layer_norm
from drjax.models.stages import run_stage
from drjax.ops.layout import Maps, ceil_div, pad_to_multiple
from drjax.ops.resize import resize, upsample

# The class token comes first, and then the patches in reading order.
Tokens = Float[Array, "batch tokens channels"]

_PATCH = 14
# A patch covers this many pixels of the image, once that has been shrunk for the decoders.
_CELL = 16
# The position embedding was trained on a square of this many patches a side.
_GRID = 37
_TIMM_PARTS = {"patch_embed": "patch_embed.proj", "ls1": "ls1.gamma", "ls2": "ls2.gamma"}


class Attention(nn.Module):
    """Applies multi-head self-attention over all tokens."""

    heads: int

    @nn.compact
    def __call__(self, x: Tokens) -> Tokens:
        batch, count, channels = x.shape
        packed = dense(x, 3 * channels, "qkv").reshape(batch, count, 3, self.heads, -1)
        queries, keys, values = packed.transpose(2, 0, 3, 1, 4)
        queries *= queries.shape[-1] ** -0.5
        logits = jnp.einsum("bhqc,bhkc->bhqk", queries, keys, preferred_element_type=jnp.float32)
        mixed = nn.softmax(logits).astype(x.dtype) @ values
        return dense(mixed.swapaxes(1, 2).reshape(x.shape), channels, "proj")


class TransformerBlock(nn.Module):
    """Adds attention and then an MLP to the tokens, each with a learnt scale for each channel."""

    heads: int

    @nn.compact
    def __call__(self, x: Tokens) -> Tokens:
        return run_stage(TransformerBlock._layers, self, x)

    @nn.nowrap
    def _layers(self, x: Tokens) -> Tokens:
        def layer_scale(name: str) -> Float[Array, " channels"]:
            return self.param(name, nn.initializers.constant(1e-5), x.shape[-1:]).astype(x.dtype)

        x += layer_scale("ls1") * Attention(self.heads, name="attn")(layer_norm(x, "norm1"))
        return x + layer_scale("ls2") * MLP(name="mlp")(layer_norm(x, "norm2"))


class DINOv2(Backbone):
    """Makes maps at strides 4, 8 and 16 from a transformer with one scale and a stride of 14.

    The image is shrunk by 14/16, so that a patch is a cell of stride 16. The tokens after each
    third of the blocks become a map, and the earlier two are enlarged bilinearly. None of this has
    parameters. The defaults are DINOv2-small's.
    """

    width: int = 384
    depth: int = 12
    heads: int = 6

    strides: ClassVar[tuple[int, ...]] = (4, 8, 16)
    output_strides: ClassVar[tuple[int, ...]] = (16, 32)

    def __call__(self, images: Maps, train: bool = False) -> Features:
        batch, height, width, _ = images.shape
        rows, columns = ceil_div(height, _CELL), ceil_div(width, _CELL)
        size = (rows * _PATCH, columns * _PATCH)
        shrunk = resize(pad_to_multiple(images, _CELL), size, axes=(1, 2)).astype(images.dtype)
        features = {}
        for stride, tokens in zip(self.kept_strides, self.tokens(shrunk), strict=True):
            x = tokens[:, 1:].reshape(batch, rows, columns, self.width)
            if stride < _CELL:
                x = upsample(x, _CELL // stride)
            features[stride] = x[:, : ceil_div(height, stride), : ceil_div(width, stride)]
        return features

    @nn.compact
    def tokens(self, images: Maps) -> list[Tokens]:
        """Runs the bare transformer, and returns the normalised tokens after each third of it."""
        patches = PatchConv(self.width, _PATCH, name="patch_embed")(images)
        batch, rows, columns, _ = patches.shape
        class_token = self.param("cls_token", SMALL_NORMAL, (1, 1, self.width))
        positions = self.param("pos_embed", SMALL_NORMAL, (1, 1 + _GRID**2, self.width))
        patches += _resize_positions(positions[0, 1:], rows, columns).astype(patches.dtype)
        first = jnp.broadcast_to(class_token + positions[:, :1], (batch, 1, self.width))
        x = jnp.concatenate(
            [first.astype(patches.dtype), patches.reshape(batch, -1, self.width)], axis=1
        )
        norm = nn.LayerNorm(dtype=x.dtype, name="norm")
        outputs, blocks_per_map = [], self.depth // len(self.strides)
        for block in range(blocks_per_map * len(self.kept_strides)):
            x = TransformerBlock(self.heads, name=f"blocks_{block}")(x)
            if (block + 1) % blocks_per_map == 0:
                outputs.append(norm(x))
        return outputs

    @classmethod
    def timm_name(cls, path: VariablePath) -> str:
        return super().timm_name(tuple(_TIMM_PARTS.get(part, part) for part in path))


def _resize_positions(
    positions: Float[Array, "patches channels"], rows: int, columns: int
) -> Float[Array, "rows columns channels"]:
    grid = positions.reshape(_GRID, _GRID, -1)
    grid = jnp.einsum("ry,yxc->rxc", _bicubic_weights(rows), grid, precision="highest")
    return jnp.einsum("kx,rxc->rkc", _bicubic_weights(columns), grid, precision="highest")


def _bicubic_weights(size: int) -> Float[np.ndarray, "size grid"]:
    """Returns the matrix that resizes a side of the grid with Keys's cubic, antialiased.

    As a constant matrix, it gives the same result on every platform and in ONNX.
    """
    ratio = _GRID / size
    centres = (np.arange(size) + 0.5) * ratio - 0.5
    distance = np.abs(centres[:, None] - np.arange(_GRID)) / max(ratio, 1)
    near = 1.5 * distance**3 - 2.5 * distance**2 + 1
    far = -0.5 * distance**3 + 2.5 * distance**2 - 4 * distance + 2
    weights = np.select([distance < 1, distance < 2], [near, far])
    return (weights / weights.sum(1, keepdims=True)).astype(np.float32)


ENCODERS = {"vit_small_patch14_dinov2": DINOv2(weights="timm/vit_small_patch14_dinov2.lvd142m")}
