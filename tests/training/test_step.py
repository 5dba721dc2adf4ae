import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.sharding import Mesh

from drjax.classes import CLASSES
from drjax.config import Config, ModelConfig
from drjax.models import UNet
from drjax.models.backbones.resnet import ResNetStage
from drjax.models.stages import rematerialised
from drjax.ops.lowering import plain_operations
from drjax.tasks import build_task
from drjax.training.memory import activation_bytes
from drjax.training.step import State, Stepper, model_variables
from tests.helpers import normal

FRAME = {
    "images": jax.ShapeDtypeStruct((1, 1024, 2048, 3), np.uint8),
    "planes": jax.ShapeDtypeStruct((1, 5, 1024, 2048), bool),
    "graded": jax.ShapeDtypeStruct((1, 5), bool),
}


def test_the_moving_average_follows_a_worked_example():
    def objective(variables, batch, key):
        return {"slope": -variables["params"]["w"]}, {}

    mesh, sgd = Mesh(jax.local_devices()[:1], ("batch",)), optax.sgd(1.0)
    stepper = Stepper(objective, sgd, mesh, average_steps=2)
    variables = {"params": {"w": jnp.zeros(())}, "average": {"params": {"w": jnp.zeros(())}}}
    state, averages = stepper.start(State(variables, sgd.init(variables["params"]))), []
    for call in (0, 50, 51):
        state, _ = stepper.advance(state, {"x": np.zeros(1)}, call)
        averages.append(float(model_variables(state.variables)["params"]["w"]))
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
    task, key = build_task(config.model, CLASSES, "bfloat16"), jax.random.key(0)
    objective, variables = (
        task.objective(config, np.ones(6)),
        jax.eval_shape(task.initialise, key),
    )
    with plain_operations(), rematerialised():
        assert activation_bytes(objective, State(variables, None), FRAME) < 3e9
        lowered = (
            jax.jit(objective).trace(variables, FRAME, key).lower(lowering_platforms=("cuda",))
        )
    program = lowered.as_text()
    convolutions = [line for line in program.splitlines() if "stablehlo.convolution" in line]
    assert convolutions
    assert all("bf16" in line and "xf32" not in line for line in convolutions)
    assert "callback" not in program
