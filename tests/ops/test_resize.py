import cv2
import jax
import pytest

from drjax.ops.resize import resize, upsample
from tests.helpers import assert_close, assert_same_function, normal


@pytest.mark.parametrize("factor", [2, 3, 4, 8])
@pytest.mark.parametrize("shape", [(2, 5, 7, 3), (1, 1, 1, 2), (1, 4, 3, 40)])
def test_upsample_matches_jax_image(shape, factor):
    larger = (shape[0], shape[1] * factor, shape[2] * factor, shape[3])
    assert_same_function(
        lambda x: upsample(x, factor),
        lambda x: jax.image.resize(x, larger, "linear"),
        normal(*shape),
    )


@pytest.mark.parametrize(
    ("size", "method"),
    [
        ((11, 23), cv2.INTER_AREA),
        ((15, 10), cv2.INTER_AREA),
        ((30, 50), cv2.INTER_AREA),
        ((83, 105), cv2.INTER_LINEAR),
    ],
)
def test_resize_matches_opencv(size, method):
    x = normal(30, 50, 3)
    expected = cv2.resize(x, size[::-1], interpolation=method)
    assert_close(resize(x, size, axes=(0, 1)), expected, 1e-4)
    assert_close(resize(x.transpose(2, 0, 1), size), expected.transpose(2, 0, 1), 1e-4)
