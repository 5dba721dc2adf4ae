"""The contract that every encoder keeps, alone and under each decoder."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from drjax.models import DeepLabV3Plus, LesionNet, SegNet, UNet
from drjax.models.backbones import ENCODERS
from drjax.models.stages import rematerialised
from drjax.ops.lowering import plain_operations
from tests.helpers import assert_close, normal, random_variables

KEY = jax.random.key(0)


def images_of(*size, dtype=jnp.float32):
    return jax.ShapeDtypeStruct((1, *size, 3), dtype)


@pytest.mark.parametrize("network", [UNet, DeepLabV3Plus, LesionNet])
@pytest.mark.parametrize("encoder", ENCODERS)
def test_every_encoder_fits_every_decoder_at_any_size(network, encoder):
    model = network(num_classes=3, encoder=encoder, dtype=jnp.bfloat16)
    # A single row, and columns that no stride divides.
    with plain_operations():
        logits, variables = jax.eval_shape(model.init_with_output, KEY, images_of(1, 75))
    assert (logits.shape, logits.dtype) == ((1, 1, 75, 3), jnp.float32)
    assert {x.dtype.name for x in jax.tree.leaves(variables)} == {"float32"}
    assert "backbone" in variables["params"]


@pytest.mark.parametrize("encoder", ENCODERS)
def test_maps_have_their_strides_and_the_images_dtype(encoder):
    backbone = ENCODERS[encoder].clone(output_stride=16)
    with plain_operations(), rematerialised():
        trace = jax.make_jaxpr(backbone.init_with_output, return_shape=True)
        program, (features, _) = trace(KEY, images_of(64, 96, dtype=jnp.bfloat16))
    assert tuple(features) == backbone.strides
    assert {4, 8, 16} <= features.keys()
    for stride, x in features.items():
        assert x.shape[1:3] == (64 // min(stride, 16), 96 // min(stride, 16))
        assert x.dtype == jnp.bfloat16
    primitives = {equation.primitive.name for equation in program.eqns}
    assert any(name.startswith(("remat", "checkpoint")) for name in primitives)
    assert "custom_vjp_call" not in str(program)


@pytest.mark.slow
@pytest.mark.parametrize(
    "backbone",
    [
        ENCODERS["efficientnet_b0"].clone(last_stride=4),
        ENCODERS["convnext_tiny"].clone(depths=(1, 1, 1), widths=(8, 8, 8), last_stride=16),
        ENCODERS["vit_small_patch14_dinov2"].clone(width=12, depth=3, heads=2),
    ],
    ids=lambda backbone: type(backbone).__name__,
)
def test_rematerialised_cpu_gradients_match_the_plain_ones(backbone):
    images = normal(2, 32, 48, 3)
    variables = random_variables(jax.eval_shape(backbone.init, KEY, images))

    def loss(params):
        features, _ = backbone.apply(
            variables | {"params": params}, images, train=True, mutable="batch_stats"
        )
        return sum((x * normal(*x.shape)).sum() for x in features.values())

    with rematerialised():
        actual = jax.jit(jax.grad(loss))(variables["params"])
    with plain_operations():
        expected = jax.jit(jax.grad(loss))(variables["params"])
    assert all(np.any(x) for x in jax.tree.leaves(actual))
    assert_close(*(np.concatenate(jax.tree.leaves(x), axis=None) for x in (actual, expected)), 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("network", [UNet, LesionNet])
def test_a_decoder_passes_gradients_to_an_encoder_that_starts_at_stride_4(network, monkeypatch):
    narrow = ENCODERS["convnext_tiny"].clone(depths=(1, 1, 1, 1), widths=(8, 8, 8, 8))
    monkeypatch.setitem(ENCODERS, "narrow", narrow)
    model, images = network(encoder="narrow"), normal(1, 32, 32, 3)

    def loss(params):
        return jnp.square(model.apply(variables | {"params": params}, images)).mean()

    with plain_operations():
        variables = random_variables(jax.eval_shape(model.init, KEY, images))
        gradients = jax.jit(jax.grad(loss))(variables["params"])
    for path, gradient in jax.tree.leaves_with_path(gradients):
        assert np.isfinite(gradient).all() and np.any(gradient), path


def test_dinov2_puts_each_patch_on_its_cell_of_the_image():
    backbone = ENCODERS["vit_small_patch14_dinov2"].clone(width=12, depth=3, heads=2)
    blank = np.zeros((1, 40, 72, 3), np.float32)
    marked = blank.copy()
    marked[:, 16:32, 48:64] = 1
    variables = random_variables(jax.eval_shape(backbone.init, KEY, blank))
    for block in range(backbone.depth):
        # With no attention, a token sees only its own patch.
        variables["params"][f"blocks_{block}"]["ls1"][:] = 0
    features = jax.jit(backbone.apply)(variables, np.concatenate([blank, marked]))
    assert [x.shape[1:3] for x in features.values()] == [(10, 18), (5, 9), (3, 5)]
    changes = np.abs(features[16][1] - features[16][0]).max(-1)
    assert np.argwhere(changes > 1e-4).tolist() == [[1, 3]]


@pytest.mark.parametrize("network", [DeepLabV3Plus, LesionNet])
def test_a_resnet_by_name_is_the_resnet_of_that_depth(network):
    with plain_operations():
        by_name, by_depth = (
            jax.eval_shape(model.init, KEY, images_of(32, 32))
            for model in (network(encoder="resnet34"), network(depth=34))
        )
    assert by_name == by_depth


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (UNet(encoder="resnet"), "encoder must be .*'resnet34'.*not 'resnet'"),
        (LesionNet(encoder="vgg"), "encoder must be .*'vgg16'.*not 'vgg'"),
        (UNet(encoder="resnet34", stages=3), "stages and width apply only .* 'resnet34'"),
        (UNet(encoder="convnext_tiny", width=32), "stages and width apply only"),
        (UNet(stages=6), "stages must be from 1 to 5"),
        (SegNet(encoder="resnet34"), "'vgg16' or 'plain', not 'resnet34'"),
        (DeepLabV3Plus(encoder="resnet34", depth=50), "depth=50 .* encoder='resnet34'"),
        (LesionNet(encoder="vgg16", depth=34), "depth=34 .* encoder='vgg16'"),
        (DeepLabV3Plus(depth=101), "depth must be one of"),
    ],
    ids=lambda value: type(value).__name__ if isinstance(value, nn.Module) else "",
)
def test_options_that_cannot_apply_are_refused(model, message):
    with pytest.raises(ValueError, match=message):
        jax.eval_shape(model.init, KEY, images_of(32, 32))


def test_an_output_stride_that_a_backbone_cannot_give_is_refused():
    with pytest.raises(ValueError, match="output_stride must be one of"):
        ENCODERS["vgg16"].clone(output_stride=8)
