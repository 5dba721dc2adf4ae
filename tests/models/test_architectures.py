import jax
import numpy as np
import pytest

from drjax.models import FCN, DeepLabV3Plus
from drjax.models.layers import BatchNorm
from tests.helpers import assert_close, normal


@pytest.mark.parametrize(("model", "millions"), [(FCN(), 134.3), (DeepLabV3Plus(), 16.4)])
def test_parameter_counts(model, millions):
    shapes = jax.eval_shape(model.init, jax.random.key(0), normal(1, 32, 32, 3))
    assert round(sum(x.size for x in jax.tree.leaves(shapes["params"])) / 1e6, 1) == millions


@pytest.mark.parametrize("name", ["Simple", "UNet", "SegNet", "DeepLabV3Plus"])
def test_full_size_networks_match_their_pytorch_twins(name):
    pytest.importorskip("torch")
    from benchmarks.sides import Case, disagreement

    assert disagreement(Case(name, (1, 45, 70))) < 1e-4


def test_batch_norm_statistics_are_the_mean_of_the_first_batches():
    first, second, layer = 5 + normal(4, 6, 6, 3), 3 * normal(4, 6, 7, 3), BatchNorm()
    variables = layer.init(jax.random.key(0), first, train=True)
    for batch in (first, second):
        normalised, changed = layer.apply(variables, batch, train=True, mutable="batch_stats")
        variables |= changed
        assert_close(normalised.std((0, 1, 2)), np.ones(3), 1e-4)
    axes, statistics = (0, 1, 2), variables["batch_stats"]
    assert_close(statistics["mean"], (first.mean(axes) + second.mean(axes)) / 2)
    assert_close(statistics["var"], (first.var(axes) + second.var(axes)) / 2, 1e-4)
