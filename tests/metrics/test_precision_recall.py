import jax
import numpy as np
import pytest
from scipy.special import expit

from drjax.metrics import aupr11, average_precision, score_histogram

RNG = np.random.default_rng(0)
TRUTH = RNG.random(100_003) < 0.02
EVIDENCE = RNG.normal(size=TRUTH.size) + 2.5 * TRUTH


def histogram(scores, truth=TRUTH):
    return score_histogram(np.asarray(scores, np.float32), truth)


def plain_aupr11(levels, truth, top):
    """In whole numbers, so that no rounding decides what is above a threshold."""
    called = [np.ones_like(truth)] + [levels * 10 > tenth * top for tenth in range(1, 11)]
    precision = [truth[mask].mean() if mask.any() else 1 for mask in called]
    recall = [mask[truth].mean() for mask in called]
    return -np.trapezoid(precision, recall)


@pytest.mark.parametrize(
    ("scores", "tolerance"),
    [
        pytest.param(expit(EVIDENCE), 1e-3, id="spread"),
        pytest.param(expit(EVIDENCE - 40), 1e-3, id="near 0"),
        pytest.param(expit(EVIDENCE + 13), 1e-3, id="near 1"),
        pytest.param(expit(EVIDENCE * 10), 1e-3, id="saturated"),
        pytest.param(0.5 + EVIDENCE / 1000, 1e-3, id="untrained"),
        pytest.param(np.round(expit(EVIDENCE) * 255) / 255, 1e-12, id="8-bit"),
        pytest.param(np.round(32768 + EVIDENCE * 2) / 65535, 1e-12, id="16-bit"),
        pytest.param(EVIDENCE > 2, 1e-12, id="binary"),
    ],
)
def test_ap_matches_scikit_learn(scores, tolerance):
    metrics = pytest.importorskip("sklearn.metrics")
    expected = metrics.average_precision_score(TRUTH, scores.astype(np.float32).astype(float))
    assert average_precision(histogram(scores)) == pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize("constant", [0, 0.3, 1])
def test_ap_of_a_constant_is_the_prevalence(constant):
    ap = average_precision(histogram(np.full(TRUTH.size, constant)))
    assert ap == pytest.approx(TRUTH.mean())


def test_every_16_bit_level_has_its_own_bin():
    counts = histogram(np.arange(65536) / 65535, np.ones(65536, bool))
    assert (counts.max(), counts.sum()) == (1, 65536)


@pytest.mark.parametrize("top", [10, 255, 65535])
def test_aupr11_is_exact_on_levels_at_and_beside_the_thresholds(top):
    near_tenths = np.round(expit(EVIDENCE - 1) * 10) * top // 10
    levels = np.clip(near_tenths + np.random.default_rng(top).integers(-1, 2, TRUTH.size), 0, top)
    scalings = [levels / top]
    if top != 10:
        scalings.append(levels.astype(np.float32) * np.float32(1 / top))
    for scores in scalings:
        assert aupr11(histogram(scores)) == pytest.approx(plain_aupr11(levels, TRUTH, top), 1e-12)


@pytest.mark.parametrize(
    "scores",
    [0 * EVIDENCE, 0 * EVIDENCE + 0.3, expit(EVIDENCE - 20), EVIDENCE > 2, 0.9 * TRUTH],
    ids=["blank", "constant", "faint", "hard", "hard and dim"],
)
def test_aupr11_is_undefined_for_blank_and_hard_masks(scores):
    assert aupr11(histogram(scores)) is None
    assert average_precision(histogram(scores)) is not None


def test_scores_are_undefined_without_truth():
    counts = histogram(expit(EVIDENCE), np.zeros_like(TRUTH))
    assert average_precision(counts) is None and aupr11(counts) is None


def test_histograms_of_parts_add_up_under_jit_and_vmap():
    scores, half = expit(EVIDENCE).astype(np.float32), EVIDENCE > 0
    parts = jax.jit(jax.vmap(score_histogram, (None, None, 0)))(
        scores, TRUTH, np.stack([half, ~half])
    )
    assert parts[0].sum() == half.sum()
    np.testing.assert_array_equal(parts.sum(0), histogram(scores))


def test_stray_values_are_clipped():
    truth = np.ones(5, bool)
    np.testing.assert_array_equal(
        histogram([np.nan, -0.0, -1, 1.5, np.inf], truth), histogram([0, 0, 0, 1, 1], truth)
    )
