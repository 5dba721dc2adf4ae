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
# Batch norm undoes a kernel's scale, so SGD turns the kernel at the learning rate over its squared
# norm. At He's scale, a decoder hardly moves at the paper's rate. This has a 16th of that variance.
BEFORE_NORM = nn.initializers.variance_scaling(2.0 / 16, "fan_in", "normal")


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
        return conv_joined(x, skip, self.param("kernel", BEFORE_NORM, shape))


class ConvTranspose(nn.Module):
    """A 2x2 or 4x4 transposed convolution that doubles height and width.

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
    """Batch normalisation whose stored statistics don't lag in a short run.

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
    """Each channel's mean and biased variance, in float32."""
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


def class_scores(num_classes: int, kernel_size: int = 1) -> Conv:
    """Returns the layer that ends a network.

    Its first logits are small, so that every class starts about as likely. Its weights are not near
    zero, since they scale the gradient of every other layer.
    """
    initializer = nn.initializers.variance_scaling(0.25, "fan_in", "normal")
    return Conv(num_classes, kernel_size, kernel_init=initializer, name="scores")
