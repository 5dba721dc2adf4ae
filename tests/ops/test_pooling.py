import numpy as np
import pytest

from drjax.ops.lowering import plain_operations
from drjax.ops.pooling import max_pool, max_positions, max_unpool
from tests.helpers import assert_same_function, normal


@pytest.mark.parametrize("size", [2, 3])
@pytest.mark.parametrize("shape", [(2, 8, 6, 5), (1, 7, 9, 3), (1, 2, 3, 1)])
def test_max_pool_matches_lax_even_on_ties(shape, size):
    def plain(x):
        with plain_operations():
            return max_pool(x, size)

    assert_same_function(lambda x: max_pool(x, size), plain, normal(*shape).round())


def test_a_tied_window_unpools_to_one_position():
    x = np.array([[1, 5, 2, 2], [5, 0, 2, 2]], np.float32)[None, :, :, None]
    restored = max_unpool(max_pool(x), max_positions(x))
    assert restored[0, :, :, 0].tolist() == [[0, 5, 2, 0], [0, 0, 0, 0]]


def test_unpooling_matches_pytorch():
    torch = pytest.importorskip("torch")
    x = normal(2, 10, 12, 7).round()
    pooled, indices = torch.nn.MaxPool2d(2, return_indices=True)(
        torch.tensor(x).permute(0, 3, 1, 2)
    )
    expected = torch.nn.functional.max_unpool2d(pooled, indices, 2).permute(0, 2, 3, 1)
    np.testing.assert_array_equal(max_unpool(max_pool(x), max_positions(x)), expected)
