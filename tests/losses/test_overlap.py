import jax
import numpy as np
import optax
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


@pytest.mark.parametrize(("loss", "weights"), [(soft_iou, (1, 1)), (tversky, (0.3, 0.7))])
def test_the_logarithmic_form_covers_the_classes_that_are_present(loss, weights):
    rng = np.random.default_rng(0)
    logits, labels = rng.normal(size=(2, 50, 4)), rng.choice([0, 1, 3], (2, 50))
    probabilities = np.exp(logits) / np.exp(logits).sum(-1, keepdims=True)
    terms = []
    for label in (0, 1, 3):
        own, is_true = probabilities[..., label], labels == label
        errors = np.dot(weights, [own[~is_true].sum(), (1 - own[is_true]).sum()])
        terms.append(-np.log(own[is_true].sum() / (own[is_true].sum() + errors)))
    assert loss(logits, labels, log=True) == pytest.approx(np.mean(terms), rel=1e-5)


@pytest.mark.parametrize("smooth", [0.0, 1e-5])
@pytest.mark.parametrize("truth", [0, 1])
def test_the_logarithmic_form_is_finite_without_lesions_or_without_overlap(truth, smooth):
    arguments = np.full((1, 4, 1), -200.0), np.full((1, 4, 1), truth)
    value, gradient = jax.value_and_grad(soft_iou)(
        *arguments, activation="sigmoid", smooth=smooth, log=True
    )
    assert np.isfinite(value) and np.isfinite(gradient).all() and (value > 0) == truth


@pytest.mark.parametrize("loss", [soft_iou, tversky])
def test_sgd_learns_a_rare_class_only_with_the_logarithmic_form(loss):
    """One pixel in a thousand is rare, and one feature tells it apart."""
    labels = (np.arange(20_000) % 1000 == 0).astype(int)[None]
    feature = np.random.default_rng(0).normal(0, 0.1, labels.shape) + labels
    features = np.stack([feature, np.ones_like(feature)], -1)

    def iou_after_training(log):
        sgd = optax.sgd(0.1, momentum=0.9)

        def step(_, state):
            weights, moments = state
            gradient = jax.grad(lambda w: loss(features @ w, labels, log=log))(weights)
            updates, moments = sgd.update(gradient, moments)
            return weights + updates, moments

        start = np.zeros((2, 2), np.float32)
        weights, _ = jax.lax.fori_loop(0, 200, step, (start, sgd.init(start)))
        marked = (features @ np.asarray(weights)).argmax(-1)
        return (marked & labels).sum() / (marked | labels).sum()

    assert iou_after_training(log=False) == 0
    assert iou_after_training(log=True) > 0.9


def test_an_unknown_pool_is_named():
    with pytest.raises(ValueError, match="pool"):
        tversky(np.zeros((1, 4, 2)), np.zeros((1, 4, 2)), pool="photo")
