import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from drjax.inference.confidence import calibrated, fit
from drjax.inference.findings import Lesion


def test_a_chance_follows_from_the_score_the_area_and_the_other_lesions():
    box = (0, 0, 1, 1)
    lesions = [Lesion(name, 0, 0, box, 36, 0.8) for name in ("MA", "EX", "OD")]
    own, other, disc = calibrated(lesions, 9, {"MA": (-1, 0.5, 2, 1)})
    # The odds are e^-1, times the root of 4, times 4 squared, times 1.8.
    odds = np.exp(-1) * 2 * 16 * 1.8
    assert own.confidence == pytest.approx(odds / (1 + odds))
    assert [other, disc] == lesions[1:]


def test_a_fit_matches_scikit_learn_and_is_calibrated():
    rng = np.random.default_rng(0)
    features = np.c_[np.ones(8000), rng.normal(1, 1, (8000, 3))]
    is_true = rng.random(8000) < expit(features @ [-1.5, 0.6, 0.9, 0.4])
    weights = fit(features, is_true)
    oracle = LogisticRegression(alpha=1e-6, fit_intercept=False).fit(features, is_true)
    np.testing.assert_allclose(weights, oracle.coef_[0], atol=0.01)
    assert is_true[abs(expit(features @ weights) - 0.8) < 0.05].mean() == pytest.approx(
        0.8, abs=0.03
    )


def test_a_single_lesion_makes_no_certainty():
    features = np.array([[1, 0.0, 1, 1]])
    assert 0.5 < expit(features @ fit(features, np.array([True])))[0] < 0.95
