import numpy as np
import pytest

from drjax.metrics import confusion_matrix, confusion_scores


def test_matches_scikit_learn_without_invalid_pixels_or_unknown_labels():
    metrics = pytest.importorskip("sklearn.metrics")
    rng = np.random.default_rng(0)
    predicted, truth = rng.integers(-1, 7, (2, 3, 211, 223))
    valid = rng.random(truth.shape) < 0.8
    np.testing.assert_array_equal(
        confusion_matrix(predicted, truth, valid, num_classes=6),
        metrics.confusion_matrix(truth[valid], predicted[valid], labels=range(6)),
    )


def test_worked_example_with_an_absent_class():
    scores = confusion_scores([[6, 2, 0], [1, 1, 0], [0, 0, 0]], "abc")
    classes = scores.pop("classes")
    assert scores == pytest.approx(
        {
            "global_accuracy": 0.7,
            "mean_accuracy": (6 / 8 + 1 / 2) / 2,
            "mean_iou": (6 / 9 + 1 / 4) / 2,
            "weighted_iou": 0.8 * 6 / 9 + 0.2 / 4,
        }
    )
    assert classes["b"]["precision"] == pytest.approx(1 / 3)
    assert set(classes["c"].values()) == {None}


def test_transposed_labels_are_refused():
    with pytest.raises(ValueError, match="truth"):
        confusion_matrix(np.zeros((2, 3), int), np.zeros((3, 2), int), num_classes=2)
