"""Linen layers over `drjax.ops`. Each computes in its input's dtype and keeps float32 variables."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.nn.initializers import Initializer
from jaxtyping import Array, Float

from drjax.models.stages import run_stage
from drjax.ops.conv import conv, conv_joined
from drjax.ops.conv_transpose import PerPixel, conv_transpose
from drjax.ops.layout import Maps

# Normal, not truncated normal, whose sampling takes seconds for a layer of FCN's size.
HE_NORMAL = nn.initializers.variance_scaling(2.0, "fan_in", "normal")


class Conv(nn.Module):
    """A square convolution with symmetric zero padding, and `nn.Conv`'s parameter layout."""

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


class JoinedConv(nn.Module):
    """A 3x3 convolution of a map, enlarged to a skip's size and concatenated with it."""

    features: int

    @nn.compact
    def __call__(self, x: Maps, skip: Maps) -> Maps:
        shape = (3, 3, x.shape[-1] + skip.shape[-1], self.features)
        return conv_joined(x, skip, self.param("kernel", HE_NORMAL, shape))


class ConvTranspose(nn.Module):
    """A 2x2 or 4x4 transposed convolution that doubles height and width.

    `then` follows it, and must treat each pixel on its own.
    """

    features: int
    kernel_size: int

    @nn.compact
    def __call__(self, x: Maps, then: PerPixel = lambda y: y) -> Maps:
        shape = (self.kernel_size, self.kernel_size, x.shape[-1], self.features)
        # An output pixel meets a quarter of the taps, so He's variance is four times the usual.
        kernel = self.param(
            "kernel", nn.initializers.variance_scaling(8.0, "fan_in", "normal"), shape
        )
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        return conv_transpose(x, kernel, lambda y: then(y + bias.astype(x.dtype)))


class BatchNorm(nn.Module):
    """Batch normalisation whose stored statistics don't lag in a short run.

    They are the plain mean over the first batches, then a moving average.
    """

    momentum: float = 0.9
    epsilon: float = 1e-5

    @nn.compact
    def __call__(self, x: Maps, train: bool) -> Maps:
        shape = x.shape[-1:]
        scale = self.param("scale", nn.initializers.ones, shape)
        bias = self.param("bias", nn.initializers.zeros, shape)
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
    """Each channel's mean and biased variance, in float32."""
    x = x.astype(jnp.float32)
    mean = x.mean((0, 1, 2))
    return mean, jnp.maximum(jnp.square(x).mean((0, 1, 2)) - jnp.square(mean), 0)


class ConvNormRelu(nn.Module):
    features: int
    kernel_size: int = 3
    dilation: int = 1

    @nn.compact
    def __call__(self, x: Maps, train: bool) -> Maps:
        return run_stage(ConvNormRelu._layers, self, x, train=train)

    @nn.nowrap
    def _layers(self, x: Maps, train: bool) -> Maps:
        x = Conv(
            self.features, self.kernel_size, dilation=self.dilation, use_bias=False, name="conv"
        )(x)
        return nn.relu(BatchNorm(name="norm")(x, train))


class JoinedConvNormRelu(nn.Module):
    features: int

    @nn.compact
    def __call__(self, x: Maps, skip: Maps, train: bool) -> Maps:
        return run_stage(JoinedConvNormRelu._layers, self, x, skip, train=train)

    @nn.nowrap
    def _layers(self, x: Maps, skip: Maps, train: bool) -> Maps:
        x = JoinedConv(self.features, name="conv")(x, skip)
        return nn.relu(BatchNorm(name="norm")(x, train))


def class_scores(num_classes: int, kernel_size: int = 1) -> Conv:
    """The layer that ends a network. It starts small, so every class starts as likely."""
    return Conv(num_classes, kernel_size, kernel_init=nn.initializers.normal(0.01), name="scores")
