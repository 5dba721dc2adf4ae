import functools
import subprocess
import sys
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from drjax.classes import CLASSES
from drjax.config import Config, LossConfig, ModelConfig
from drjax.losses import soft_iou, standardise, tversky, weighted_cross_entropy
from drjax.models import Simple, UNet
from drjax.models.backbones.resnet import ResNetStage
from drjax.models.stages import rematerialised
from drjax.ops.lowering import plain_operations
from drjax.tasks import build_task
from drjax.training import init_state, make_train_step
from drjax.training.memory import activations
from tests.helpers import assert_close, normal

KEY = jax.random.key(0)
FRAME = {
    "image": jax.ShapeDtypeStruct((1, 1024, 2048, 3), np.uint8),
    "masks": jax.ShapeDtypeStruct((1, 5, 1024, 2048), bool),
    "annotated": jax.ShapeDtypeStruct((1, 5), bool),
}
IMAGES = normal(4, 8, 8, 3)
# Each image holds other classes, so a loss of parts of the batch differs from that of all of it.
LABELS = (IMAGES[..., 0] > 0.8) * np.array([0, 1, 2, 1])[:, None, None]
MASKS = LABELS[..., None] == np.array([1, 2])


class Pixelwise(nn.Module):
    outputs: int = 3

    @nn.compact
    def __call__(self, images, train=False):
        return nn.Dense(self.outputs)(images)


def one_step(batch, loss, module=None, **options):
    module, sgd = module or Pixelwise(), optax.sgd(1.0)
    state = init_state(module.init(KEY, IMAGES), sgd)
    return make_train_step(module, sgd, loss, **options)(state, {"image": IMAGES, **batch}, KEY)


def squared(logits, targets, *, valid, activation):
    inputs = standardise(logits, targets, valid=valid, activation=activation)
    return jnp.square(inputs.probabilities - inputs.targets).mean(where=inputs.valid)


def test_a_step_is_plain_gradient_descent_on_the_loss():
    variables = Pixelwise().init(KEY, IMAGES)
    value, gradients = jax.value_and_grad(lambda v: soft_iou(Pixelwise().apply(v, IMAGES), LABELS))(
        variables
    )
    state, metrics = one_step({"label": LABELS}, soft_iou)
    assert (metrics["loss"], state.step) == (pytest.approx(value), 1)
    jax.tree.map(assert_close, state.variables, jax.tree.map(np.subtract, variables, gradients))


@pytest.mark.parametrize("loss", [tversky, squared])
@pytest.mark.parametrize(
    ("outputs", "activation", "targets"), [(3, "softmax", LABELS), (2, "sigmoid", MASKS)]
)
def test_labels_and_masks_give_one_loss_under_each_head(loss, outputs, activation, targets):
    module = Pixelwise(outputs)
    logits = module.apply(module.init(KEY, IMAGES), IMAGES)
    expected = loss(logits, targets, valid=None, activation=activation)
    for batch, head in (({"masks": MASKS}, None), ({"label": LABELS}, activation)):
        assert one_step(batch, loss, module, head=head)[1]["loss"] == pytest.approx(
            float(expected), 1e-5
        )


@pytest.mark.parametrize(
    "loss",
    [
        functools.partial(soft_iou, log=True),
        functools.partial(weighted_cross_entropy, class_weights=np.array([1, 5, 9.0])),
    ],
)
def test_the_loss_covers_the_whole_batch_however_it_is_split(loss):
    batch = {"label": LABELS, "valid": IMAGES[..., 1] > -1}
    whole = one_step(batch, loss)
    for parts in (2, 4):
        jax.tree.map(assert_close, one_step(batch, loss, micro_batches=parts), whole)


def test_splitting_a_batch_costs_cross_entropy_no_second_pass():
    def products(config):
        task, sgd = build_task(ModelConfig(Simple), CLASSES), optax.sgd(1.0)
        loss = task.recipe_loss(config, np.ones(6))
        state = jax.eval_shape(lambda: init_state(task.initialise(KEY), sgd))
        step = make_train_step(task.network, sgd, loss, micro_batches=2)
        with plain_operations():
            program = step.lower(state, {"image": IMAGES, "label": LABELS}, KEY).as_text()
        return program.count("stablehlo.convolution")

    assert products(LossConfig(soft_iou=1)) - products(LossConfig()) == 5


@pytest.mark.parametrize(
    ("batch", "loss", "message"),
    [
        ({"labels": LABELS}, soft_iou, "needs `label` or `masks`"),
        ({"masks": np.moveaxis(MASKS, -1, 1)}, soft_iou, "don't fit 3 outputs"),
        ({"label": LABELS, "valid": LABELS > 0}, lambda logits, _: logits.sum(), "must take"),
        ({"label": LABELS}, None, "needs a loss"),
    ],
)
def test_a_slip_is_named(batch, loss, message):
    with pytest.raises(ValueError, match=message):
        one_step(batch, loss)


def test_the_moving_average_follows_a_worked_example():
    module, sgd = Pixelwise(1), optax.sgd(1.0)
    step = make_train_step(module, sgd, lambda logits, _: -logits.mean(), ema_steps=2)
    state, averages = init_state(module.init(KEY, IMAGES), sgd, ema=True), []
    for number in (0, 50, 51):
        state, _ = step(state._replace(step=number), {"image": IMAGES, "label": LABELS}, KEY)
        averages.append(state.final_variables["params"]["Dense_0"]["bias"].item())
    assert averages == [1, 1.5, 2.25]


@pytest.mark.parametrize("model", [UNet(encoder="plain", stages=2, width=4), ResNetStage(18, 1)])
def test_rematerialising_changes_no_gradient_or_statistic(model):
    images = normal(2, 32, 48, 3)
    variables = jax.jit(model.init)(jax.random.key(0), images)

    def loss(params):
        logits, changed = model.apply(
            variables | {"params": params}, images, True, mutable="batch_stats"
        )
        return jnp.square(logits).mean(), changed

    results = []
    for enabled in (False, True):
        with plain_operations(), rematerialised(enabled):
            results.append(jax.jit(jax.grad(loss, has_aux=True))(variables["params"]))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-2, atol=1e-5), *results)


@pytest.mark.parametrize("network", ["FCN", "UNet", "SegNet", "DeepLabV3Plus"])
def test_the_accelerators_step_keeps_under_3_gb_of_a_frame_and_never_calls_the_host(network):
    config = Config(model=ModelConfig(network))
    config.train.rematerialise = True
    task, sgd = build_task(config.model, CLASSES, "bfloat16"), optax.sgd(1.0)
    loss = task.recipe_loss(config.loss, np.ones(6))
    state = jax.eval_shape(lambda: init_state(task.initialise(KEY), sgd))
    step = make_train_step(task.network, sgd, loss, augment=task.augmentation(config))
    with plain_operations(), rematerialised():
        kept = activations(config, task, loss, state.variables, FRAME)
        assert kept.bytes < 3e9
        assert 3 * 1024 * 2048 <= kept.largest <= 128 * 1024 * 2048
        lowered = step.trace(state, FRAME, KEY).lower(lowering_platforms=("cuda",))
    program = lowered.as_text()
    convolutions = [line for line in program.splitlines() if "stablehlo.convolution" in line]
    assert convolutions
    assert all("bf16" in line and "xf32" not in line for line in convolutions)
    assert "callback" not in program


@pytest.mark.slow
def test_the_steps_work_under_a_users_own_jit_and_sharding():
    program = Path(__file__).parents[1] / "users_program.py"
    # With -P, the folder of the tests does not hide libraries of the same names.
    done = subprocess.run([sys.executable, "-P", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
