"""The contract that every segmenter keeps, on narrow versions of each."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from drjax.classes import CLASSES
from drjax.config import CrfConfig, ModelConfig, SplitConfig
from drjax.inference.bundle import Bundle, Card, Preprocessing, Provenance
from drjax.losses import weighted_cross_entropy
from drjax.ops.lowering import plain_operations
from drjax.tasks import build_task
from tests.helpers import assert_close, normal

NARROW = {
    "LesionNet": ModelConfig("LesionNet", {"features": 16}),
    "Simple": ModelConfig("Simple", {"width": 16}),
    "FCN": ModelConfig("FCN", {"hidden": 16}),
    "UNet": ModelConfig("UNet", {"width": 8, "stages": 3}),
    "SegNet": ModelConfig("SegNet", {"width": 16, "stages": 2, "encoder": "plain"}),
    "DeepLab": ModelConfig(
        "DeepLabV3Plus", {"features": 16, "rates": (1, 6), "image_pooling": True}
    ),
}
pytestmark = pytest.mark.parametrize("name", NARROW)
KEY = jax.random.key(0)

LABELS = np.zeros((2, 30, 37), np.int32)
LABELS[0, :15, 20:], LABELS[1, 14:, :18] = 1, 4
IMAGES = 0.1 * normal(2, 30, 37, 3) + np.eye(6, 3, dtype=np.float32)[LABELS] * 2


def network(name, precision="float32"):
    return build_task(NARROW[name], CLASSES, precision).network


@functools.cache
def overfitted(name):
    """The variables after 60 steps on the tiny batch, the losses, and the last gradients."""
    model, optimizer = network(name), optax.adam(3e-4 if name == "FCN" else 1e-2)

    @jax.jit
    def step(variables, moments):
        def loss(params):
            logits, changed = model.apply(
                {**variables, "params": params}, IMAGES, train=True, rngs=KEY, mutable="batch_stats"
            )
            return weighted_cross_entropy(logits, LABELS), changed

        (value, changed), gradients = jax.value_and_grad(loss, has_aux=True)(variables["params"])
        updates, moments = optimizer.update(gradients, moments)
        params = optax.apply_updates(variables["params"], updates)
        return {**changed, "params": params}, moments, value, gradients

    variables = jax.jit(model.init)(KEY, IMAGES)
    moments, losses = jax.jit(optimizer.init)(variables["params"]), []
    for _ in range(60):
        variables, moments, loss, gradients = step(variables, moments)
        losses.append(float(loss))
    return variables, losses, gradients


@functools.cache
def logits_of(name):
    return jax.jit(network(name).apply)(overfitted(name)[0], IMAGES)


def test_overfits_a_tiny_batch_and_its_stored_statistics_keep_up(name):
    losses = overfitted(name)[1]
    assert losses[-1] < losses[0] / 5
    assert (logits_of(name).argmax(-1) == LABELS).mean() > 0.9


def test_every_kernel_gets_a_finite_gradient(name):
    for path, gradient in jax.tree.leaves_with_path(overfitted(name)[2]):
        assert np.isfinite(gradient).all(), path
        assert path[-1].key != "kernel" or np.any(gradient), path


def test_any_size_gives_logits_of_that_size(name):
    for size in [(1, 1), (33, 95), (565, 584)]:
        images = jax.ShapeDtypeStruct((1, *size, 3), jnp.float32)
        logits = jax.eval_shape(network(name).apply, overfitted(name)[0], images)
        assert (logits.shape, logits.dtype) == ((1, *size, 6), jnp.float32)


def test_vmap_equals_a_batch(name):
    mapped = jax.jit(jax.vmap(network(name).apply, (None, 0)))(overfitted(name)[0], IMAGES[:, None])
    assert_close(mapped[:, 0], logits_of(name), 1e-3)


def test_bfloat16_on_the_accelerators_operations_is_close(name):
    with plain_operations():
        logits = jax.jit(network(name, "bfloat16").apply)(overfitted(name)[0], IMAGES)
    assert logits.dtype == jnp.float32
    assert 0 < np.abs(logits - logits_of(name)).mean() < 0.03 * np.abs(logits_of(name)).max()


def test_a_bundle_gives_the_same_network_and_weights_back(name, tmp_path):
    provenance = Provenance("synthetic", "", SplitConfig(), [], [])
    card = Card(NARROW[name], CLASSES, Preprocessing("full", 1), {}, CrfConfig(), provenance)
    Bundle(card, overfitted(name)[0]).save(tmp_path)
    opened = Bundle.open(tmp_path)
    assert build_task(opened.card.model, CLASSES, "float32").network == network(name)
    jax.tree.map(np.testing.assert_array_equal, opened.variables, overfitted(name)[0])
