import jax
import numpy as np
import pytest
from scipy import ndimage

from drjax.metrics import bf_score, boundary_counts
from drjax.metrics.boundary import bf_of_masks


def blobs(shape, seed):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), 3)
    return noise > np.quantile(noise, 0.98)


def scipy_counts(predicted, truth, tolerance):
    outlines = [mask & ~ndimage.binary_erosion(mask) for mask in (predicted, truth)]
    return [
        [(ndimage.distance_transform_edt(~other)[own] < tolerance).sum(), own.sum()]
        for own, other in (outlines, outlines[::-1])
    ]


@pytest.mark.parametrize(
    ("shape", "tolerance"),
    [((64, 64), 0.5), ((1, 70), 2.0), ((97, 131), 13.0), ((300, 321), 38.6), ((40, 33), 1e9)],
)
def test_counts_match_the_distance_transform(shape, tolerance):
    for seed in range(4):
        predicted, truth = blobs(shape, seed), blobs(shape, seed + 10)
        counts = boundary_counts(predicted, truth, tolerance=tolerance)
        assert counts.tolist() == scipy_counts(predicted, truth, tolerance)


def test_a_pixel_exactly_at_the_tolerance_does_not_match():
    truth, predicted = np.zeros((9, 9), bool), np.zeros((2, 9, 9), bool)
    truth[0, 0] = predicted[0, 3, 4] = predicted[1, 2, 4] = True
    counts = jax.vmap(lambda mask: boundary_counts(mask, truth, tolerance=5.0))(predicted)
    assert [bf_score(each) for each in counts] == [0, 1]


def test_default_tolerance_follows_the_diagonal_and_the_frame_is_a_boundary():
    predicted, truth = ~blobs((500, 701), 0), ~blobs((500, 701), 1)
    expected = scipy_counts(predicted, truth, 0.0075 * np.hypot(500, 701))
    assert boundary_counts(predicted, truth).tolist() == expected
    assert bf_of_masks(predicted, truth) == bf_score(expected)
    assert bf_of_masks(predicted.T, truth.T) == bf_score(expected)


def test_worked_scores():
    assert bf_score([[1, 2], [3, 3]]) == pytest.approx(2 / 3)
    assert bf_score([[0, 0], [0, 3]]) == bf_score([[0, 3], [0, 0]]) == 0
    assert bf_score([[0, 0], [0, 0]]) is None
    empty, marked = np.zeros((20, 30), bool), blobs((20, 30), 0)
    assert bf_of_masks(empty, marked) == bf_of_masks(marked, empty) == 0
    assert bf_of_masks(empty, empty) is None
