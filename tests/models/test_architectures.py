import jax
import numpy as np
import pytest

from drjax.models import FCN, DeepLabV3Plus, LesionNet
from drjax.models.layers import BatchNorm
from drjax.ops.resize import average_pool
from tests.helpers import assert_close, normal


@pytest.mark.parametrize(
    ("model", "millions"),
    [(FCN(), 134.3), (DeepLabV3Plus(), 16.4), (LesionNet(context=False), 2.9)],
)
def test_parameter_counts(model, millions):
    shapes = jax.eval_shape(model.init, jax.random.key(0), normal(1, 32, 32, 3))
    assert round(sum(x.size for x in jax.tree.leaves(shapes["params"])) / 1e6, 1) == millions


@pytest.mark.optimised
@pytest.mark.parametrize("name", ["Simple", "FCN", "UNet", "SegNet", "DeepLabV3Plus", "LesionNet"])
@pytest.mark.slow
def test_full_size_networks_match_their_pytorch_twins(name):
    pytest.importorskip("torch")
    from benchmarks.sides import Case, disagreement

    assert disagreement(Case(name, (1, 45, 70))) < 1e-4


@pytest.mark.optimised
@pytest.mark.slow
def test_the_detector_matches_its_pytorch_twin_in_detections_and_proposal_losses():
    pytest.importorskip("torchvision")
    from benchmarks.sides import Case, disagreement, drjax_training, torch_work

    case = Case("FasterRCNN", (1, 45, 70))
    assert disagreement(case) < 1e-3
    ours, (theirs, _) = drjax_training(case)(), torch_work(case, training=True, compiled=False)()
    assert ours["proposal_scores"] + ours["proposal_offsets"] == pytest.approx(theirs, rel=1e-3)


def test_lesionnet_sees_in_a_crop_with_surroundings_what_it_sees_in_the_whole():
    model, image = LesionNet(), normal(1, 672, 672, 3)
    variables = jax.jit(model.init)(jax.random.key(0), image[:, :32, :32])

    def context(*images, **inputs):
        _, kept = model.apply(variables, *images, **inputs, capture_intermediates=is_context)
        return kept["intermediates"]["_context"][0]

    def is_context(module, method):
        return method == "_context"

    whole = jax.jit(context)(image)
    crop = jax.jit(context)(
        image[:, 320:384, 288:352], surroundings=average_pool(image, 4)[:, 16:160, 8:152]
    )
    assert_close(crop, whole[:, 10:12, 9:11], 1e-3)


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
