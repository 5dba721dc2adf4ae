import functools

import jax
import jax.numpy as jnp
import pytest

from drjax.ops.depthwise import depthwise_conv
from drjax.ops.lowering import plain_operations
from tests.helpers import assert_close, assert_same_function, normal


def plain(x, kernel, **options):
    with plain_operations():
        return depthwise_conv(x, kernel, **options)


@pytest.mark.parametrize(
    ("shape", "size", "stride", "dilation"),
    [
        ((2, 9, 7, 5), 3, 1, 1),
        ((1, 2, 3, 4), 7, 1, 1),
        ((2, 8, 11, 4), 3, 2, 1),
        ((1, 9, 6, 3), 5, 2, 1),
        ((1, 1, 1, 3), 3, 2, 1),
        ((2, 7, 10, 3), 5, 1, 2),
        ((1, 5, 9, 2), 3, 1, 4),
    ],
)
def test_values_and_gradients_match_the_plain_operation(shape, size, stride, dilation):
    options = {"stride": stride, "dilation": dilation}
    assert_same_function(
        functools.partial(depthwise_conv, **options),
        functools.partial(plain, **options),
        normal(*shape),
        normal(size, size, 1, shape[3]),
    )


def test_the_plain_form_is_one_grouped_convolution():
    program = str(jax.make_jaxpr(plain)(normal(1, 6, 6, 4), normal(3, 3, 1, 4)))
    assert "feature_group_count=4" in program
    assert "custom_vjp" not in program


def test_bfloat16_maps_stay_bfloat16():
    x, kernel = normal(1, 6, 7, 4), normal(3, 3, 1, 4)
    y = jax.jit(depthwise_conv)(jnp.asarray(x, jnp.bfloat16), kernel)
    assert y.dtype == jnp.bfloat16
    assert_close(y, plain(x, kernel), 2e-2)
