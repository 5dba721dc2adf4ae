import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from drjax.ops import conv_transpose as transposed
from drjax.ops import winograd
from drjax.ops.conv import conv, conv_joined
from drjax.ops.conv_transpose import conv_transpose
from drjax.ops.lowering import plain_operations
from tests.helpers import assert_close, assert_same_function, normal

LAYOUT = ("NHWC", "HWIO", "NHWC")


def lax_conv(x, kernel, stride=1, dilation=1):
    padding = [(dilation * (kernel.shape[0] // 2),) * 2] * 2
    return lax.conv_general_dilated(
        x, kernel, (stride,) * 2, padding, None, (dilation,) * 2, LAYOUT
    )


@pytest.mark.parametrize(
    ("shape", "size", "stride", "dilation"),
    [
        ((2, 9, 7, 8), 1, 1, 1),
        ((2, 9, 8, 8), 1, 2, 1),
        ((2, 13, 18, 32), 3, 1, 1),
        ((2, 13, 18, 36), 3, 1, 1),
        ((1, 1, 1, 32), 3, 1, 1),
        ((2, 15, 22, 32), 3, 1, 2),
        ((1, 9, 14, 32), 3, 1, 6),
        ((1, 5, 20, 32), 3, 1, 18),
        ((2, 11, 12, 3), 3, 1, 1),
        ((2, 11, 12, 32), 3, 2, 1),
        ((1, 17, 22, 3), 7, 2, 1),
        ((1, 4, 5, 16), 7, 1, 1),
        ((1, 9, 9, 4), 3, 2, 2),
        ((5, 2, 2, 32), 3, 1, 1),
        ((1, 17, 18, 32), 3, 1, 1),
        ((1, 17, 18, 32), 3, 2, 1),
        ((1, 16, 19, 3), 3, 1, 1),
    ],
)
@pytest.mark.parametrize("outputs", [6, 40])
def test_conv_matches_lax(shape, size, stride, dilation, outputs):
    options = {"stride": stride, "dilation": dilation}
    assert_same_function(
        functools.partial(conv, **options),
        functools.partial(lax_conv, **options),
        normal(*shape),
        normal(size, size, shape[3], outputs),
    )


@pytest.mark.parametrize("seed", range(6))
def test_winograd_strips_leave_no_seams(seed, monkeypatch):
    monkeypatch.setattr(winograd, "_STRIP_BYTES", 1)
    batch, height, width = np.random.default_rng(seed).integers(1, (7, 40, 30))
    x, kernel = normal(batch, height, width, 4), normal(3, 3, 4, 4 + seed % 2)
    assert_same_function(winograd.winograd_conv, lax_conv, x, kernel)


@pytest.mark.parametrize("size", [2, 4])
def test_conv_transpose_matches_lax(size):
    assert_same_function(
        conv_transpose,
        lambda x, kernel: lax.conv_transpose(x, kernel, (2, 2), "SAME", dimension_numbers=LAYOUT),
        normal(2, 11, 8, 32),
        normal(size, size, 32, 9),
    )


@pytest.mark.parametrize("seed", range(4))
def test_conv_transpose_strips_leave_no_seams_in_what_follows(seed, monkeypatch):
    monkeypatch.setattr(transposed, "_STRIP_BYTES", 20_000 * (seed % 2))
    batch, height, width = np.random.default_rng(seed).integers(1, (4, 40, 30))

    def fused(x, kernel, matrix):
        return conv_transpose(x, kernel, lambda y: jnp.tanh(y) @ matrix)

    def oracle(x, kernel, matrix):
        y = lax.conv_transpose(x, kernel, (2, 2), "SAME", dimension_numbers=LAYOUT)
        return jnp.tanh(y) @ matrix

    x, kernel = normal(batch, height, width, 4), normal(4, 4, 4, 5) / 4
    assert_same_function(fused, oracle, x, kernel, normal(5, 3))


def test_a_kernel_too_large_for_the_cache_matches_lax(monkeypatch):
    monkeypatch.setattr("drjax.ops.conv._CACHED_KERNEL_BYTES", 0)
    assert_same_function(conv, lax_conv, normal(1, 4, 5, 16), normal(7, 7, 16, 8))


@pytest.mark.parametrize(
    ("factor", "height", "width"), [(1, 9, 10), (2, 3, 5), (4, 5, 3), (4, 1, 1)]
)
def test_conv_joined_matches_resizing_then_convolving(factor, height, width):
    def oracle(x, skip, kernel):
        enlarged = jax.image.resize(x, (*skip.shape[:3], 20), "linear")
        return lax_conv(jnp.concatenate([enlarged, skip], -1), kernel)

    x, skip = normal(2, height, width, 20), normal(2, factor * height, factor * width, 16)
    assert_same_function(conv_joined, oracle, x, skip, normal(3, 3, 36, 7))


def test_vmap_over_images_and_kernels():
    x, kernels = normal(3, 1, 8, 12, 32), normal(3, 3, 3, 32, 32)
    assert_same_function(jax.vmap(conv), jax.vmap(lax_conv), x, kernels)


def test_plain_operations_allow_forward_mode_in_an_already_traced_function():
    x, kernel = normal(1, 8, 8, 32), normal(3, 3, 32, 32)
    layer = jax.jit(lambda x: conv(x, kernel))
    y = layer(x)
    with plain_operations():
        _, tangent = jax.jvp(layer, (x,), (x,))
    assert_close(tangent, y)


def test_bfloat16_keeps_its_type_and_accuracy():
    x, kernel = normal(1, 8, 8, 32), normal(3, 3, 32, 32)
    y = conv(jnp.asarray(x, jnp.bfloat16), kernel)
    assert y.dtype == jnp.bfloat16
    assert_close(y, lax_conv(x, kernel), 2e-2)
