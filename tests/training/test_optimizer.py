import numpy as np
import optax
import pytest

from drjax.config import OptimizerConfig
from drjax.errors import DrjaxError
from drjax.training.optimizer import build_optimizer, build_schedule
from tests.helpers import assert_close, normal


def test_the_papers_optimiser_matches_pytorch_sgd_with_l2_on_kernels_only():
    torch = pytest.importorskip("torch")
    params = {"layer": {"kernel": normal(3, 4), "bias": normal(4)}}
    theirs = {name: torch.tensor(value) for name, value in params["layer"].items()}
    groups = [{"params": [theirs["kernel"]], "weight_decay": 0.1}, {"params": [theirs["bias"]]}]
    peer = torch.optim.SGD(groups, lr=0.05, momentum=0.9)
    optimizer = build_optimizer(OptimizerConfig(learning_rate=0.05, l2=0.1), steps=3)
    state = optimizer.init(params)
    for step in range(3):
        gradients = {name: np.cos(step + value.numpy()) for name, value in theirs.items()}
        updates, state = optimizer.update({"layer": gradients}, state, params)
        params = optax.apply_updates(params, updates)
        for name, value in theirs.items():
            value.grad = torch.tensor(gradients[name])
        peer.step()
    for name, value in theirs.items():
        assert_close(params["layer"][name], value)


def test_the_backbone_has_its_own_rate():
    ones = {module: {"bias": np.ones(1)} for module in ("backbone", "scores")}
    optimizer = build_optimizer(OptimizerConfig("adamw", 0.1, backbone_rate=0.2), steps=1)
    updates, _ = optimizer.update(ones, optimizer.init(ones), ones)
    assert_close([updates[module]["bias"][0] for module in ones], [-0.02, -0.1], 1e-3)


@pytest.mark.parametrize(
    ("schedule", "options", "rates"),
    [
        ("constant_schedule", {}, [2, 2, 2]),
        ("linear_schedule", {}, [2, 1, 0]),
        ("warmup_cosine_decay_schedule", {"warmup_steps": 50}, [0, 2, 0]),
    ],
)
def test_schedules_span_the_run(schedule, options, rates):
    config = OptimizerConfig(learning_rate=2, schedule=schedule, schedule_options=options)
    assert_close([build_schedule(config, 100)(step) for step in (0, 50, 100)], rates)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"name": "adamW"}, "Did you mean 'adam"),
        ({"options": {"nestrov": True}}, "Did you mean 'nesterov'"),
        ({"schedule": "exponential_decay"}, "decay_rate"),
    ],
)
def test_mistakes_are_named(fields, message):
    with pytest.raises(DrjaxError, match=message):
        build_optimizer(OptimizerConfig(**fields), steps=1)
