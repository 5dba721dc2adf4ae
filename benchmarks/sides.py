"""The same training step and inference, as drjax runs them and as PyTorch does."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from drjax import losses
from drjax.classes import CLASSES
from drjax.config import Config, ModelConfig, OptimizerConfig, TrainConfig
from drjax.data.augment import normalise
from drjax.tasks import build_task
from drjax.training import init_state
from drjax.training.devices import ShardedStep
from drjax.training.optimizer import build_optimizer

Work = Callable[[], Any]

_BOXES_PER_IMAGE = 50


@dataclasses.dataclass(frozen=True)
class Case:
    """A network with the paper's loss and optimiser, on a random batch of `shape` (NHW)."""

    network: str
    shape: tuple[int, ...]

    @property
    def detects(self) -> bool:
        return self.network == "FasterRCNN"

    @functools.cached_property
    def config(self) -> Config:
        # At the usual rate, untrained weights on noise could diverge while they are timed.
        return Config(
            model=ModelConfig(self.network), optimizer=OptimizerConfig(learning_rate=1e-6)
        )

    @functools.cached_property
    def images(self) -> np.ndarray:
        return np.random.default_rng(0).integers(256, size=(*self.shape, 3), dtype=np.uint8)

    @functools.cached_property
    def labels(self) -> np.ndarray:
        shares = [0.9] + [0.1 / len(CLASSES)] * len(CLASSES)
        return np.random.default_rng(1).choice(len(shares), self.shape, p=shares)

    @functools.cached_property
    def truth(self) -> dict[str, np.ndarray]:
        if not self.detects:
            return {"masks": self.labels[:, None] == np.arange(len(CLASSES))[:, None, None] + 1}
        rng, count = np.random.default_rng(3), (self.shape[0], _BOXES_PER_IMAGE)
        corners = rng.uniform(0, np.subtract(self.shape[:0:-1], 30), (*count, 2))
        boxes = np.concatenate([corners, corners + rng.uniform(3, 30, corners.shape)], -1)
        return {"boxes": boxes.astype("f4"), "labels": rng.integers(len(CLASSES), size=count) + 1}

    @property
    def pixel_counts(self) -> np.ndarray:
        return np.bincount(self.labels.ravel())[None]

    @property
    def variables(self) -> Any:
        return _initial_variables(self.network)


@functools.lru_cache(1)
def _initial_variables(network: str) -> Any:
    """On the host, and jittered so that no layer is zero and hides a difference."""
    rng = np.random.default_rng(2)
    task = build_task(ModelConfig(network), CLASSES)
    variables = jax.tree.map(np.array, task.initialise(jax.random.key(0)))
    variables["params"] = jax.tree.map(
        lambda x: x if x.any() else 0.01 * rng.standard_normal(x.shape, np.float32),
        variables["params"],
    )
    if network == "FasterRCNN":
        variables["params"]["box_predictor"]["scores"]["bias"] += 4  # Or it would find nothing.
    return variables


def drjax_inference(case: Case, precision: str = "auto") -> Work:
    """A bare `jax.jit` of the model, as a user of the library would write it."""
    forward = jax.jit(build_task(case.config.model, CLASSES, precision).network.apply)
    variables, images = jax.device_put((case.variables, normalise(case.images)))

    def infer() -> Any:
        outputs = jax.block_until_ready(forward(variables, images))
        return outputs.scores if case.detects else outputs

    return infer


def drjax_training(case: Case) -> Work:
    config = dataclasses.replace(case.config, train=TrainConfig(batch_size=case.shape[0]))
    task, optimizer = build_task(config.model, CLASSES), build_optimizer(config.optimizer, 1000)
    loss = task.recipe_loss(config.loss, losses.class_weights(case.pixel_counts))
    advance = ShardedStep(config, task, optimizer, loss, micro_batch=case.shape[0])
    state = advance.place(init_state(case.variables, optimizer))
    annotated = np.ones((case.shape[0], len(CLASSES)), bool)
    batch = jax.device_put({"image": case.images, "annotated": annotated, **case.truth})

    def step() -> dict[str, Any]:
        nonlocal state
        state, terms = jax.block_until_ready(advance(state, batch))
        return terms

    return step


def torch_work(case: Case, *, training: bool, compiled: bool, precision: str = "auto") -> Work:
    """In `channels_last`; on a GPU with bfloat16 autocast and cuDNN's autotuning.

    A training step returns the terms of its loss.
    """
    # Imported here, so that drjax's memory can be measured in a process without it.
    import torch

    from benchmarks.torch_detector import FasterRCNN
    from benchmarks.torch_networks import SEGMENTERS

    device = "cpu" if jax.default_backend() == "cpu" else "cuda"
    torch.backends.cudnn.benchmark = True
    half = device == "cuda" and precision == "auto"
    autocast = functools.partial(torch.autocast, device, torch.bfloat16, enabled=half)
    kind = FasterRCNN if case.detects else SEGMENTERS[case.network]
    twin = kind(case.variables).to(device).train(training)
    network: Any = twin.compiled() if compiled else twin
    images = torch.tensor(np.array(normalise(case.images)), device=device).permute(0, 3, 1, 2)
    truth = list(case.truth.values()) if case.detects else [case.labels]
    targets = [torch.tensor(part, device=device) for part in truth]
    weights = torch.tensor(losses.class_weights(case.pixel_counts), device=device)
    kernels, others = (
        [p for p in twin.parameters() if (p.ndim > 1) == is_kernel] for is_kernel in (True, False)
    )
    recipe = case.config.optimizer
    assert isinstance(recipe, OptimizerConfig)
    groups: list[dict[str, Any]] = [
        {"params": kernels, "weight_decay": recipe.l2},
        {"params": others},
    ]
    optimizer = torch.optim.SGD(groups, recipe.learning_rate, recipe.momentum, fused=True)

    def infer() -> Any:
        with torch.no_grad(), autocast():
            outputs = network(images)
        outputs[(0,) * outputs.ndim].item()  # Waits for a GPU.
        return outputs.movedim(1, -1)

    def step() -> list[float]:
        with autocast():
            if case.detects:
                terms = torch.stack(network.losses(images, *targets))
            else:
                terms = torch.nn.functional.cross_entropy(network(images), targets[0], weights)[
                    None
                ]
        terms.sum().backward()
        optimizer.step()
        optimizer.zero_grad()
        return terms.tolist()

    return step if training else infer


def disagreement(case: Case) -> float:
    """The mean difference between the two sides' float32 outputs, relative to their mean size.

    A mean, since a tie that rounding breaks the other way moves one of SegNet's pixels far.
    """
    ours = np.asarray(drjax_inference(case, "float32")())
    theirs = torch_work(case, training=False, compiled=False, precision="float32")().cpu().numpy()
    return float(np.abs(ours - theirs).mean() / np.abs(theirs).mean())
