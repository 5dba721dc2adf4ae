"""The same training step and inference, as drjax runs them and as PyTorch does."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from drjax import losses
from drjax.classes import CLASSES
from drjax.config import Config, ModelConfig
from drjax.data.augment import normalise
from drjax.tasks import build_task
from drjax.training.optimizer import build_optimizer
from drjax.training.step import State, Stepper

Work = Callable[[], Any]


@dataclasses.dataclass(frozen=True)
class Case:
    """A network with the paper's loss and optimiser, on a random batch of `shape` (NHW)."""

    network: str
    shape: tuple[int, ...]

    @functools.cached_property
    def config(self) -> Config:
        return Config(model=ModelConfig(self.network))

    @functools.cached_property
    def images(self) -> np.ndarray:
        return np.random.default_rng(0).integers(256, size=(*self.shape, 3), dtype=np.uint8)

    @functools.cached_property
    def labels(self) -> np.ndarray:
        shares = [0.9] + [0.1 / len(CLASSES)] * len(CLASSES)
        return np.random.default_rng(1).choice(len(shares), self.shape, p=shares)

    @property
    def pixel_counts(self) -> np.ndarray:
        return np.bincount(self.labels.ravel())[None]

    def variables(self) -> Any:
        """Initial weights, jittered so that no layer is zero and hides a difference."""
        rng = np.random.default_rng(2)
        variables = build_task(self.config.model, CLASSES).initialise(jax.random.key(0))
        variables["params"] = jax.tree.map(
            lambda x: x if x.any() else 0.01 * rng.standard_normal(x.shape, np.float32),
            variables["params"],
        )
        return variables


def drjax_inference(case: Case, precision: str = "auto") -> Work:
    forward = jax.jit(build_task(case.config.model, CLASSES, precision).network.apply)
    variables, images = jax.device_put((case.variables(), normalise(case.images)))
    return lambda: forward(variables, images).block_until_ready()


def drjax_training(case: Case) -> Work:
    objective = build_task(case.config.model, CLASSES).objective(case.config, case.pixel_counts)
    optimizer, variables = build_optimizer(case.config.optimizer, 1000), case.variables()
    stepper = Stepper(objective, optimizer, Mesh(jax.local_devices()[:1], ("batch",)))
    state = stepper.start(State(variables, optimizer.init(variables["params"])))
    planes = case.labels[:, None] == np.arange(1, len(CLASSES) + 1).reshape(-1, 1, 1)
    graded = np.ones(planes.shape[:2], bool)
    batch = jax.device_put({"images": case.images, "planes": planes, "graded": graded})

    def step() -> float:
        nonlocal state
        state, terms = jax.block_until_ready(stepper.advance(state, batch, 0))
        return float(terms["loss"])

    return step


def torch_work(case: Case, *, training: bool, compiled: bool, precision: str = "auto") -> Work:
    """In `channels_last`; on a GPU with bfloat16 autocast and cuDNN's autotuning."""
    # Imported here, so that drjax's memory can be measured in a process without it.
    import torch

    from benchmarks.torch_networks import TWINS

    device = "cpu" if jax.default_backend() == "cpu" else "cuda"
    torch.backends.cudnn.benchmark = True
    half = device == "cuda" and precision == "auto"
    autocast = functools.partial(torch.autocast, device, torch.bfloat16, enabled=half)
    twin = TWINS[case.network](case.variables()).to(device).train(training)
    # After eight shapes or networks, PyTorch would silently stop compiling `forward`.
    torch.compiler.reset()
    network = torch.compile(twin, dynamic=False) if compiled else twin
    images = torch.tensor(np.array(normalise(case.images)), device=device).permute(0, 3, 1, 2)
    labels = torch.tensor(case.labels, device=device)
    weights = torch.tensor(losses.class_weights(case.pixel_counts), device=device)
    kernels, others = (
        [p for p in twin.parameters() if (p.ndim == 4) == is_kernel] for is_kernel in (True, False)
    )
    recipe = case.config.optimizer
    groups: list[dict[str, Any]] = [
        {"params": kernels, "weight_decay": recipe.l2},
        {"params": others},
    ]
    optimizer = torch.optim.SGD(groups, recipe.learning_rate, recipe.momentum, fused=True)

    def infer() -> Any:
        with torch.no_grad(), autocast():
            logits = network(images)
        logits[0, 0, 0, 0].item()  # Waits for a GPU.
        return logits.permute(0, 2, 3, 1)

    def step() -> float:
        with autocast():
            loss = torch.nn.functional.cross_entropy(network(images), labels, weights)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    return step if training else infer


def disagreement(case: Case) -> float:
    """The mean difference between the two sides' float32 logits, relative to their mean size.

    A mean, since a tie that rounding breaks the other way moves one of SegNet's pixels far.
    """
    ours = np.asarray(drjax_inference(case, "float32")())
    theirs = torch_work(case, training=False, compiled=False, precision="float32")().cpu().numpy()
    return float(np.abs(ours - theirs).mean() / np.abs(theirs).mean())
