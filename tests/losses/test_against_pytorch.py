"""Values and gradients against PyTorch and segmentation_models.pytorch."""

from functools import partial

import jax
import numpy as np
import pytest

from drjax.losses import soft_iou, tversky, weighted_cross_entropy

torch = pytest.importorskip("torch")

LOGITS = np.random.default_rng(0).normal(0, 2, (2, 5, 7, 4)).astype(np.float32)
LABELS = np.random.default_rng(1).integers(0, 4, (2, 5, 7))
PLANES = (LABELS[..., None] == np.arange(4)).astype(np.float32)
SOFT = np.random.default_rng(2).dirichlet(np.ones(4), (2, 5, 7)).astype(np.float32)
WEIGHTS = np.array([0.1, 2, 0, 5], np.float32)


def channels_first(array):
    return torch.tensor(array).movedim(-1, 1)


def assert_same(ours, theirs):
    value, gradient = jax.jit(jax.value_and_grad(ours))(LOGITS)
    logits = channels_first(LOGITS).requires_grad_()
    expected = theirs(logits)
    expected.backward()
    np.testing.assert_allclose(value, expected.item(), rtol=1e-5)
    np.testing.assert_allclose(gradient, logits.grad.movedim(1, -1), atol=1e-7, rtol=1e-4)


def test_weighted_cross_entropy_with_ignored_pixels():
    valid = np.random.default_rng(3).random(LABELS.shape) < 0.7
    labels = torch.tensor(np.where(valid, LABELS, -100))
    assert_same(
        partial(weighted_cross_entropy, targets=LABELS, valid=valid, class_weights=WEIGHTS),
        lambda x: torch.nn.functional.cross_entropy(x, labels, torch.tensor(WEIGHTS)),
    )


def test_cross_entropy_with_soft_targets():
    assert_same(
        partial(weighted_cross_entropy, targets=SOFT),
        lambda x: torch.nn.functional.cross_entropy(x, channels_first(SOFT)),
    )


def test_weighted_binary_cross_entropy():
    theirs = torch.nn.BCEWithLogitsLoss(torch.tensor(WEIGHTS / WEIGHTS.mean())[:, None, None])
    assert_same(
        partial(weighted_cross_entropy, targets=SOFT, class_weights=WEIGHTS, activation="sigmoid"),
        lambda x: theirs(x, channels_first(SOFT)),
    )


@pytest.mark.parametrize("activation", ["softmax", "sigmoid"])
@pytest.mark.parametrize("pool", ["batch", "image"])
def test_overlap_losses(activation, pool):
    losses = pytest.importorskip("segmentation_models_pytorch.losses")
    ours = {"targets": PLANES, "activation": activation, "pool": pool, "smooth": 0.5}
    mode = "multiclass" if activation == "softmax" else "multilabel"
    truth = torch.tensor(LABELS) if activation == "softmax" else channels_first(PLANES)

    def pooled(loss):
        if pool == "batch":
            return lambda x: loss(x, truth)
        return lambda x: (loss(x[:1], truth[:1]) + loss(x[1:], truth[1:])) / 2

    assert_same(
        partial(tversky, false_positive_weight=0.2, false_negative_weight=0.9, **ours),
        pooled(losses.TverskyLoss(mode, alpha=0.2, beta=0.9, smooth=0.5)),
    )
    assert_same(
        partial(soft_iou, class_weights=WEIGHTS, **ours),
        pooled(losses.JaccardLoss(mode, smooth=0.5, class_weights=WEIGHTS.tolist())),
    )
    assert_same(
        partial(soft_iou, log=True, **ours),
        pooled(losses.JaccardLoss(mode, smooth=0.5, log_loss=True)),
    )
