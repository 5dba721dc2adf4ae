import numpy as np
import pytest

from drjax.losses import class_weights

COUNTS = np.array([[80, 20, 0, 0], [80, 10, 10, 0]])


@pytest.mark.parametrize(
    ("method", "expected"),
    [
        ("median", [0.15 / 0.8, 1, 0.15 / 0.1, 1]),
        ("inverse", [200 / 160, 200 / 30, 200 / 10, 200 / 30]),
        ("none", [1, 1, 1, 1]),
    ],
)
def test_worked_example_with_an_absent_class(method, expected):
    np.testing.assert_allclose(class_weights(COUNTS, method), expected, rtol=1e-6)


def test_no_photos_give_equal_weights():
    assert class_weights(np.zeros((0, 3))).tolist() == [1, 1, 1]


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="method"):
        class_weights(COUNTS, "mean")
    with pytest.raises(ValueError, match="pixel_counts"):
        class_weights(COUNTS[0])
