import dataclasses

import jax
import numpy as np

from drjax.classes import CLASSES
from drjax.config import CrfConfig, ModelConfig, SplitConfig
from drjax.inference.bundle import Bundle, Card, Preprocessing, Provenance
from drjax.tasks import build_task


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def assert_close(actual, expected, tolerance=2e-5):
    """Within `tolerance` of the largest expected value."""
    actual, expected = np.asarray(actual, np.float64), np.asarray(expected, np.float64)
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max())


def assert_same_function(function, oracle, *arguments):
    """Compares the values, and the gradients for a random cotangent."""
    cotangent = normal(*jax.eval_shape(oracle, *arguments).shape)

    def value_and_gradients(f):
        def run(*arguments):
            value, pullback = jax.vjp(f, *arguments)
            return value, *pullback(cotangent)

        return jax.jit(run)(*arguments)

    for pair in zip(value_and_gradients(function), value_and_gradients(oracle), strict=True):
        assert_close(*pair)


def card(model, framing="full", scale=1.0, **crf):
    provenance = Provenance("synthetic", "", SplitConfig(), [], [])
    thresholds = dict.fromkeys(CLASSES, 0.5)
    return Card(
        model, CLASSES, Preprocessing(framing, scale), thresholds, CrfConfig(**crf), provenance
    )


def random_variables(shapes, seed=0):
    """Unlike initial ones, these hide nothing behind zeros, and need no compiling."""
    rng = np.random.default_rng(seed)

    def leaf(path, shape):
        values = rng.standard_normal(shape.shape, np.float32)
        if path[-1].key == "kernel":
            return values / np.float32(np.prod(shape.shape[:-1]) ** 0.5)
        return np.asarray(0.1 * values + np.float32(path[-1].key in ("var", "scale")))

    return jax.tree.map_with_path(leaf, shapes)


def saved(folder, seed=0, head="sigmoid", scale=1.0, model=None, **changes):
    """An untrained bundle, by default of a tiny network. `changes` are to its card."""
    model = model or ModelConfig("Simple", {"width": 4, "depth": 1}, head=head)
    own = dataclasses.replace(card(model, scale=scale), **changes)
    shapes = jax.eval_shape(build_task(model, own.classes).initialise, jax.random.key(0))
    Bundle(own, random_variables(shapes, seed)).save(folder)
    return folder
