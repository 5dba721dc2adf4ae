import jax
import numpy as np
import pytest

from drjax.losses import soft_iou, tversky


def test_a_class_ungraded_in_one_image_leaves_that_images_mean():
    planes = np.zeros((2, 4, 2))
    planes[0, :1], planes[1, :2] = 1, 1
    graded = np.array([[[True, True]], [[True, False]]])
    loss = soft_iou(np.zeros((2, 4, 2)), planes, valid=graded, activation="sigmoid", pool="image")
    assert loss == pytest.approx((4 / 5 + 4 / 5 + 2 / 3) / 3, rel=1e-4)


def test_an_empty_class_predicted_empty_is_finite_without_smoothing():
    value, gradient = jax.value_and_grad(tversky)(
        np.full((1, 4, 1), -200.0), np.zeros((1, 4, 1)), activation="sigmoid", smooth=0.0
    )
    assert value == 0 and np.isfinite(gradient).all()


def test_an_unknown_pool_is_named():
    with pytest.raises(ValueError, match="pool"):
        tversky(np.zeros((1, 4, 2)), np.zeros((1, 4, 2)), pool="photo")
