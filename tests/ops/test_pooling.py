from contextlib import nullcontext

import flax.linen as nn
import numpy as np
import pytest

from drjax.ops.lowering import plain_operations
from drjax.ops.pooling import max_pool, max_positions, max_unpool
from tests.helpers import assert_same_function, normal


@pytest.mark.parametrize("size", [2, 3])
@pytest.mark.parametrize("shape", [(2, 8, 6, 5), (1, 7, 9, 3), (1, 2, 3, 1)])
@pytest.mark.parametrize("lowering", [nullcontext, plain_operations])
def test_max_pool_matches_flax_even_on_ties(shape, size, lowering):
    def oracle(x):
        return nn.max_pool(x, (size, size), (2, 2), [(size - 2,) * 2] * 2)

    with lowering():
        assert_same_function(lambda x: max_pool(x, size), oracle, normal(*shape).round())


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
