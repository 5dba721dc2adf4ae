"""What every segmentation loss promises."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from drjax.losses import soft_iou, tversky, weighted_cross_entropy

pytestmark = pytest.mark.parametrize("loss", [weighted_cross_entropy, tversky, soft_iou])
either_activation = pytest.mark.parametrize("activation", ["softmax", "sigmoid"])

LOGITS = np.random.default_rng(0).normal(0, 2, (2, 5, 7, 4)).astype(np.float32)
LABELS = np.random.default_rng(1).integers(0, 4, (2, 5, 7)).astype(np.uint8)
PLANES = LABELS[..., None] == np.arange(4)
LAST_UNGRADED = np.array([True, True, True, False]).reshape(1, 1, 1, 4)


@either_activation
def test_labels_and_planes_agree_and_bfloat16_gives_float32(loss, activation):
    logits = jnp.asarray(LOGITS, jnp.bfloat16)
    value = loss(logits, LABELS, activation=activation)
    assert (value.dtype, value.shape) == (jnp.float32, ())
    assert value == loss(logits.astype(jnp.float32), PLANES, activation=activation)


@either_activation
def test_invalid_pixels_count_as_cropped_away(loss, activation):
    valid = np.broadcast_to(np.arange(7) < 4, LABELS.shape)
    cropped = loss(LOGITS[:, :, :4], LABELS[:, :, :4], activation=activation)
    for mask in (valid, valid[..., None], np.broadcast_to(valid[..., None], LOGITS.shape)):
        value = loss(LOGITS, LABELS, valid=mask, activation=activation)
        assert value == pytest.approx(float(cropped), rel=1e-5)


@either_activation
def test_finite_without_lesions_or_valid_pixels(loss, activation):
    step = jax.jit(jax.value_and_grad(lambda x, y, v: loss(x, y, valid=v, activation=activation)))
    value, gradient = step(LOGITS * 1e4, np.zeros_like(LABELS), LAST_UNGRADED)
    assert np.isfinite(value) and np.isfinite(gradient).all()
    value, gradient = step(LOGITS, LABELS, np.zeros_like(LAST_UNGRADED))
    assert value == 0 and not gradient.any()


def test_sigmoids_drop_an_ungraded_or_weightless_class(loss):
    expected = loss(LOGITS[..., :3], PLANES[..., :3], activation="sigmoid")
    for option in ({"valid": LAST_UNGRADED}, {"class_weights": np.array([2, 2, 2, 0])}):
        value = loss(LOGITS, PLANES, activation="sigmoid", **option)
        assert value == pytest.approx(float(expected), rel=1e-5)


def test_softmax_merges_an_ungraded_class_with_background(loss):
    merged = LOGITS[..., :3].copy()
    merged[..., 0] = np.logaddexp(LOGITS[..., 0], LOGITS[..., 3])
    expected = loss(merged, LABELS % 3)
    for labels in (LABELS, LABELS % 3):
        assert loss(LOGITS, labels, valid=LAST_UNGRADED) == pytest.approx(float(expected), rel=1e-5)


def test_an_ungraded_lesion_is_not_pushed_to_background(loss):
    logits, labels = LOGITS.copy(), LABELS % 3
    logits[0, 0, 0], labels[0, 0, 0] = (0, 0, 0, 3), 0
    assert jax.grad(loss)(logits, labels)[0, 0, 0, 3] > 0
    gradient = jax.grad(loss)(logits, labels, valid=LAST_UNGRADED)[0, 0, 0]
    assert gradient[3] < gradient[0] < 0


@pytest.mark.parametrize(
    ("argument", "value"),
    [
        ("targets", LABELS[0]),
        ("targets", LABELS.astype(float)),
        ("valid", np.ones(4, bool)),
        ("valid", np.ones((2, 1, 1, 3), bool)),
        ("class_weights", np.ones(3)),
        ("activation", "relu"),
    ],
)
def test_a_bad_argument_is_named(loss, argument, value):
    with pytest.raises(ValueError, match=argument):
        loss(LOGITS, **{"targets": LABELS, argument: value})
