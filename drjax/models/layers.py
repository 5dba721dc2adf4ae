"""Linen layers over `drjax.ops`. Each computes in its input's dtype and keeps float32 variables."""

import itertools
import math
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from drjax.models.stages import run_stage
from drjax.ops.conv import conv, conv_joined, pointwise
from drjax.ops.conv_transpose import PerPixel, conv_transpose
from drjax.ops.depthwise import depthwise_conv
from drjax.ops.layout import Maps, space_to_depth

# JAX's own protocol also demands a sharding argument, which Flax never passes.
Initializer = Callable[..., Array]

# Normal, not truncated normal, whose sampling takes seconds for a layer of FCN's size.
HE_NORMAL = nn.initializers.variance_scaling(2.0, "fan_in", "normal")
# Batch norm undoes a kernel's scale, so SGD turns the kernel at the learning rate over its squared
# norm. At He's scale, a decoder hardly moves at the paper's rate. This has a 16th of that variance.
BEFORE_NORM = nn.initializers.variance_scaling(2.0 / 16, "fan_in", "normal")
# ConvNeXt and the vision transformers start every kernel at this scale.
SMALL_NORMAL = nn.initializers.normal(0.02)


class Conv(nn.Module):
    """Convolves with a square kernel in `nn.Conv`'s layout, and symmetric zero padding."""

    features: int
    kernel_size: int = 3
    stride: int = 1
    dilation: int = 1
    use_bias: bool = True
    kernel_init: Initializer = HE_NORMAL
    bias_init: Initializer = nn.initializers.zeros

    @nn.compact
    def __call__(self, x: Maps) -> Maps:
        shape = (self.kernel_size, self.kernel_size, x.shape[-1], self.features)
        kernel = self.param("kernel", self.kernel_init, shape)
        x = conv(x, kernel, stride=self.stride, dilation=self.dilation)
        if self.use_bias:
            x += self.param("bias", self.bias_init, (self.features,)).astype(x.dtype)
        return x


class DepthwiseConv(nn.Module):
    """Convolves each channel with a square kernel of its own, and symmetric zero padding."""

    kernel_size: int = 3
    stride: int = 1
    dilation: int = 1
    use_bias: bool = True
    kernel_init: Initializer = HE_NORMAL

    @nn.compact
    def __call__(self, x: Maps) -> Maps:
        shape = (self.kernel_size, self.kernel_size, 1, x.shape[-1])
        kernel = self.param("kernel", self.kernel_init, shape)
        x = depthwise_conv(x, kernel, stride=self.stride, dilation=self.dilation)
        if self.use_bias:
            x += self.param("bias", nn.initializers.zeros, x.shape[-1:]).astype(x.dtype)
        return x


class PatchConv(nn.Module):
    """Projects each whole square patch to one pixel, as a convolution with that stride does.

    With a `dilation`, the kernel visits every pixel instead, and the map keeps its size.
    """

    features: int
    size: int
    dilation: int | None = None

    @nn.compact
    def __call__(self, x: Maps) -> Maps:
        _, height, width, inputs = x.shape
        kernel = self.param("kernel", SMALL_NORMAL, (self.size, self.size, inputs, self.features))
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        if self.dilation is None:
            whole = x[:, : height - height % self.size, : width - width % self.size]
            patches = space_to_depth(whole, self.size)
        else:
            span = self.dilation * (self.size - 1)
            padding = (span // 2, span - span // 2)
            padded = jnp.pad(x, ((0, 0), padding, padding, (0, 0)))
            offsets = itertools.product(range(0, span + 1, self.dilation), repeat=2)
            taps = [padded[:, top : top + height, left : left + width] for top, left in offsets]
            patches = jnp.concatenate(taps, axis=-1)
        matrix = kernel.reshape(-1, self.features).astype(x.dtype)
        return pointwise(patches, matrix) + bias.astype(x.dtype)


class JoinedConv(nn.Module):
    """Enlarges a map to a skip's size, concatenates the two, and applies a 3x3 convolution."""

    features: int

    @nn.compact
    def __call__(self, x: Maps, skip: Maps) -> Maps:
        shape = (3, 3, x.shape[-1] + skip.shape[-1], self.features)
        return conv_joined(x, skip, self.param("kernel", BEFORE_NORM, shape))


class ConvTranspose(nn.Module):
    """Doubles height and width with a 2x2 or 4x4 transposed convolution.

    `then` follows it, and must treat each pixel on its own.
    """

    features: int
    kernel_size: int
    # An output pixel meets a quarter of the taps, so He's variance is four times the usual.
    kernel_init: Initializer = nn.initializers.variance_scaling(8.0, "fan_in", "normal")

    @nn.compact
    def __call__(self, x: Maps, then: PerPixel = lambda y: y) -> Maps:
        shape = (self.kernel_size, self.kernel_size, x.shape[-1], self.features)
        kernel = self.param("kernel", self.kernel_init, shape)
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        return conv_transpose(x, kernel, lambda y: then(y + bias.astype(x.dtype)))


class BatchNorm(nn.Module):
    """Normalises over the batch, and stores statistics that don't lag in a short run.

    They are the plain mean over the first batches, then a moving average.
    """

    momentum: float = 0.9
    epsilon: float = 1e-5
    initial_scale: float = 1.0
    initial_bias: float = 0.0

    @nn.compact
    def __call__(self, x: Maps, train: bool) -> Maps:
        shape = x.shape[-1:]
        scale = self.param("scale", nn.initializers.constant(self.initial_scale), shape)
        bias = self.param("bias", nn.initializers.constant(self.initial_bias), shape)
        stored_mean = self.variable("batch_stats", "mean", jnp.zeros, shape)
        stored_variance = self.variable("batch_stats", "var", jnp.ones, shape)
        batches = self.variable("batch_stats", "batches", jnp.zeros, ())
        mean, variance = _moments(x) if train else (stored_mean.value, stored_variance.value)
        if train and not self.is_initializing():
            batches.value += 1
            share = jnp.maximum(1 - self.momentum, 1 / batches.value)
            stored_mean.value += share * (mean - stored_mean.value)
            stored_variance.value += share * (variance - stored_variance.value)
        gain = scale * jax.lax.rsqrt(variance + self.epsilon)
        return (x * gain + (bias - mean * gain)).astype(x.dtype)


def _moments(x: Maps) -> tuple[Float[Array, " channels"], Float[Array, " channels"]]:
    """Returns each channel's mean and biased variance, in float32."""
    x = x.astype(jnp.float32)
    mean = x.mean((0, 1, 2))
    return mean, jnp.maximum(jnp.square(x).mean((0, 1, 2)) - jnp.square(mean), 0)


class ConvNormRelu(nn.Module):
    features: int
    kernel_size: int = 3
    dilation: int = 1
    kernel_init: Initializer = BEFORE_NORM
    initial_scale: float = 1.0
    initial_bias: float = 0.0

    @nn.compact
    def __call__(self, x: Maps, train: bool) -> Maps:
        return run_stage(ConvNormRelu._layers, self, x, train=train)

    @nn.nowrap
    def _layers(self, x: Maps, train: bool) -> Maps:
        conv = Conv(
            self.features,
            self.kernel_size,
            dilation=self.dilation,
            use_bias=False,
            kernel_init=self.kernel_init,
            name="conv",
        )
        norm = BatchNorm(
            initial_scale=self.initial_scale, initial_bias=self.initial_bias, name="norm"
        )
        return nn.relu(norm(conv(x), train))


class JoinedConvNormRelu(nn.Module):
    features: int

    @nn.compact
    def __call__(self, x: Maps, skip: Maps, train: bool) -> Maps:
        return run_stage(JoinedConvNormRelu._layers, self, x, skip, train=train)

    @nn.nowrap
    def _layers(self, x: Maps, skip: Maps, train: bool) -> Maps:
        x = JoinedConv(self.features, name="conv")(x, skip)
        return nn.relu(BatchNorm(name="norm")(x, train))


class MLP(nn.Module):
    """Widens the channels four times, applies the exact GELU, and narrows them again."""

    @nn.compact
    def __call__(self, x: Float[Array, "... channels"]) -> Float[Array, "... channels"]:
        hidden = dense(x, 4 * x.shape[-1], "fc1").astype(jnp.float32)
        # `nn.gelu` goes through erfc, which has no ONNX operator.
        hidden = 0.5 * hidden * (1 + jax.lax.erf(hidden * math.sqrt(0.5)))
        return dense(hidden.astype(x.dtype), x.shape[-1], "fc2")


def dense(x: Float[Array, "... inputs"], features: int, name: str) -> Float[Array, "... features"]:
    """Applies a new dense layer of the calling module to the last axis."""
    layer = nn.Dense(features, dtype=x.dtype, kernel_init=SMALL_NORMAL, name=name)
    # Like `pointwise`, this is one product of two plain matrices.
    return layer(x.reshape(-1, x.shape[-1])).reshape(*x.shape[:-1], features)


def layer_norm(x: Float[Array, "... channels"], name: str) -> Float[Array, "... channels"]:
    """Applies a new layer normalisation of the calling module to the last axis."""
    return nn.LayerNorm(dtype=x.dtype, name=name)(x)


def class_scores(num_classes: int, kernel_size: int = 1) -> Conv:
    """Returns the layer that ends a network.

    Its first logits are small, so that every class starts about as likely. Its weights are not near
    zero, since they scale the gradient of every other layer.
    """
    initializer = nn.initializers.variance_scaling(0.25, "fan_in", "normal")
    return Conv(num_classes, kernel_size, kernel_init=initializer, name="scores")
