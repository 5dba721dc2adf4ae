import numpy as np
import pytest
from scipy import special, stats

from drjax.metrics import Scorer


def test_intervals_match_scipys_bootstrap_of_scikit_learns_scores():
    oracle, rng = pytest.importorskip("sklearn.metrics"), np.random.default_rng(0)
    truth = rng.random((15, 1, 10, 20)) < 0.2
    scores = special.expit(
        rng.uniform(1, 5, (15, 1, 1, 1)) * truth + rng.normal(-2, 1, truth.shape)
    )
    scorer = Scorer(["MA"])
    for probabilities, planes in zip(scores, truth, strict=True):
        scorer.add("eye", probabilities, probabilities > 0.5, planes)

    def statistic(photos):
        true, scored = truth[photos].ravel(), scores[photos].ravel()
        hits = (true & (scored > 0.5)).sum()
        return oracle.average_precision_score(true, scored), hits / (true | (scored > 0.5)).sum()

    expected = stats.bootstrap(
        [np.arange(15)], statistic, n_resamples=600, method="percentile", rng=rng
    )
    ours = scorer.summary()["intervals"]["lesion_mean"]
    np.testing.assert_allclose(
        [ours["ap"], ours["iou"]], np.transpose(expected.confidence_interval), atol=0.025
    )


def test_one_photo_gives_its_own_scores_and_an_absent_class_none():
    rng, scorer = np.random.default_rng(1), Scorer(["MA", "SE"])
    truth = rng.random((2, 60, 60)) < [[[0.1]], [[0]]]
    probabilities = special.expit(6 * truth + rng.normal(-5, 3, truth.shape))
    scorer.add("eye", probabilities, probabilities > 0.5, truth)
    summary = scorer.summary()
    for key, interval in summary["intervals"]["classes"]["MA"].items():
        slack = 0.003 if key == "ap" else 1e-12
        assert interval == pytest.approx([summary["classes"]["MA"][key]] * 2, abs=slack)
    assert summary["intervals"]["classes"]["SE"]["ap"] is None
