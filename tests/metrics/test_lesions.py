import numpy as np
import pytest
from scipy import ndimage
from scipy.special import expit

from drjax.metrics import froc_counts, lesion_counts, sensitivity_at
from drjax.metrics.lesions import FROC_THRESHOLDS
from drjax.ops.regions import label_pixels


def label(mask):
    return ndimage.label(mask, np.ones((3, 3)))


def plain_counts(predicted, truth, min_overlap):
    (lesions, count), (detections, detected) = label(truth), label(predicted)
    shares = {index: predicted[lesions == index].mean() for index in range(1, count + 1)}
    found = [index for index, share in shares.items() if share > 0 and share >= min_overlap]
    true = np.unique(detections[np.isin(lesions, found) & predicted])
    return count, len(found), detected - len(true)


@pytest.mark.parametrize("shape", [(1, 30), (30, 1), (30, 2), (41, 53)])
def test_regions_match_scipy(shape):
    for seed, density in enumerate((0, 0.1, 0.3, 0.45, 0.7, 1)):
        mask = np.random.default_rng(seed).random(shape) < density
        count, labels = label_pixels(np.flatnonzero(mask), shape[1])
        expected, expected_count = label(mask)
        assert count == expected_count == len(set(zip(labels, expected[mask], strict=True)))


def sparse_scores(rng, truth, logits):
    """Blotches that cover the truth and under a tenth of the rest, so they are no flood."""
    blotches = ndimage.gaussian_filter(rng.normal(size=truth.shape), 1)
    return (expit(logits) * (truth | (blotches > np.quantile(blotches, 0.92)))).astype("f")


def plain_sweep(scores, truth, thresholds, min_overlap=0):
    # Many thresholds mark the same pixels.
    marked = [np.count_nonzero(scores > each) for each in thresholds]
    _, firsts, which = np.unique(marked, return_index=True, return_inverse=True)
    counts = [plain_counts(scores > thresholds[first], truth, min_overlap) for first in firsts]
    return np.array(counts)[which]


@pytest.mark.parametrize("min_overlap", [0, 0.5, 1])
@pytest.mark.parametrize("plateaus", [False, True])
def test_counts_and_sweep_match_a_plain_loop(min_overlap, plateaus):
    rng = np.random.default_rng([plateaus, int(2 * min_overlap)])
    truth = ndimage.binary_dilation(rng.random((40, 50)) < 0.01)
    logits = rng.normal(-2, 6, truth.shape)
    scores = sparse_scores(rng, truth, np.round(logits / 4) * 4 if plateaus else logits)
    expected = plain_sweep(scores, truth, FROC_THRESHOLDS, min_overlap)
    for threshold, counts in zip(FROC_THRESHOLDS[::50], expected[::50], strict=True):
        assert lesion_counts(scores > threshold, truth, min_overlap=min_overlap) == tuple(counts)
    np.testing.assert_array_equal(
        froc_counts(scores, truth, min_overlap=min_overlap), np.maximum.accumulate(expected)
    )


@pytest.mark.parametrize(("centre", "spread"), [(0, 3), (10, 1), (-10, 1), (-1, 0.3)])
def test_no_finer_grid_moves_a_reading_by_a_point(centre, spread):
    rng = np.random.default_rng(0)
    truth = np.zeros((60, 80), bool)
    truth[::4, ::4] = True
    scores = sparse_scores(rng, truth, centre + spread * (rng.normal(size=truth.shape) + truth))
    every_level = np.unique(scores)[::-1]
    found = [np.count_nonzero(scores[truth] > level) for level in every_level]
    false = []
    for level in every_level:
        detections, count = label(scores > level)
        false.append(count - np.count_nonzero(np.unique(detections[truth])))
    counts = froc_counts(scores, truth)
    for budget in (1, 10):
        exact = np.max(found, where=np.maximum.accumulate(false) <= budget, initial=0) / truth.sum()
        assert sensitivity_at(counts, 1, budget) == pytest.approx(exact, abs=0.01)


def test_a_reading_is_interpolated_from_the_origin_on_and_never_beyond_the_curve():
    counts = [[10, 4, 8], [10, 6, 8], [10, 8, 40]]
    readings = [sensitivity_at(counts, 2, budget) for budget in (0, 1, 4, 10, 100)]
    assert readings == pytest.approx([0, 0.1, 0.6, 0.675, 0.8])


def test_sensitivity_is_read_within_the_budget_and_a_flood_earns_nothing():
    truth, scores = np.zeros((40, 40), bool), np.full((40, 40), 0.12)
    truth[5, 5:25:5] = True
    scores[5, 5], scores[5, 10] = 0.92, 0.42
    scores[20, 5], scores[30, 5:20:5] = 0.96, 0.62
    counts = froc_counts(scores, truth)
    assert [sensitivity_at(counts, 1, budget) for budget in (0, 1, 10, 1000)] == [0, 0.25, 0.5, 0.5]
    assert counts[-1].tolist() == [4, 2, 100]
    assert sensitivity_at(froc_counts(np.ones((40, 40)), truth), 1, 10) == 0


def test_a_percentage_is_refused():
    with pytest.raises(ValueError, match="min_overlap"):
        lesion_counts(np.ones((2, 2)), np.ones((2, 2)), min_overlap=50)
