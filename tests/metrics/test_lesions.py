import numpy as np
import pytest
from scipy import ndimage

from drjax.metrics import froc_counts, lesion_counts, sensitivity_at
from drjax.metrics.components import label_pixels
from drjax.metrics.lesions import FROC_THRESHOLDS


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


@pytest.mark.parametrize("min_overlap", [0, 0.5, 1])
def test_counts_and_sweep_match_a_plain_loop(min_overlap):
    rng = np.random.default_rng(0)
    truth = ndimage.binary_dilation(rng.random((60, 70)) < 0.01)
    scores = (rng.random(truth.shape) * (truth | (rng.random(truth.shape) < 0.08))).astype("f")
    expected = [plain_counts(scores > each, truth, min_overlap) for each in FROC_THRESHOLDS]
    counts = [lesion_counts(scores > t, truth, min_overlap=min_overlap) for t in FROC_THRESHOLDS]
    assert counts == expected
    np.testing.assert_array_equal(
        froc_counts(scores, truth, min_overlap=min_overlap), np.maximum.accumulate(expected)
    )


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
