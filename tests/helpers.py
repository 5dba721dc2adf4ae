import jax
import numpy as np

from drjax.classes import CLASSES
from drjax.config import CrfConfig, SplitConfig
from drjax.inference.bundle import Card, Preprocessing, Provenance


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
