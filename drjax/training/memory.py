"""Splits a recipe's batch into the largest parts that fit in memory."""

import logging
from pathlib import Path
from typing import Any, NamedTuple

import jax
import optax
import psutil

from drjax import hosts
from drjax.config import Config, TrainConfig
from drjax.data import Batch
from drjax.errors import DrjaxError
from drjax.models.pretrained import Variables
from drjax.models.stages import rematerialised
from drjax.tasks.base import LossTerms, Task
from drjax.training.devices import ShardedStep, devices_for
from drjax.training.step import State, augmented

_log = logging.getLogger(__name__)

SCALE_DOWN = (
    "train on crops (--config.data.crop=256) or on smaller frames (--config.data.scale=0.5)"
)
# Larger micro-batches make a CPU no faster.
_CPU_AIM_BYTES = 4e9
# For Python, the libraries and decoded frames.
_HOST_RESERVE_BYTES = 1.5e9
# Most of a GPU's convolution kernels index a map with 32 bits.
_MOST_ELEMENTS = 2**31 - 1


class Activations(NamedTuple):
    """What the gradient of one example keeps from the forward pass."""

    bytes: int
    largest: int  # The number of elements in the largest array.


def fit_to_memory(
    config: Config,
    task: Task,
    optimizer: optax.GradientTransformation,
    loss: Any,
    shapes: State,
    example: Batch,
) -> ShardedStep:
    """Compiles the step with the largest micro-batch that fits. `example` is a batch of one."""
    limit = config.train.memory_gb * 1e9 if config.train.memory_gb else _device_memory()
    limit = min(hosts.gather(limit))
    aim = min(limit, _CPU_AIM_BYTES) if jax.default_backend() == "cpu" else limit
    each = activations(config, task, loss, shapes.variables, example)
    most = min(aim / each.bytes, _MOST_ELEMENTS / each.largest)
    batch = {
        name: jax.ShapeDtypeStruct((config.train.batch_size, *value.shape[1:]), value.dtype)
        for name, value in example.items()
    }
    for size in _candidate_sizes(config.train, most):
        step = ShardedStep(config, task, optimizer, loss, size)
        usage = step.compile(shapes, batch).memory_analysis()
        needed = usage.temp_size_in_bytes + usage.argument_size_in_bytes
        if needed <= limit:
            _log.info(
                "A step takes %d at a time, in %.1f GB on each of %d %s device(s).",
                *(size, needed / 1e9, step.mesh.size, jax.default_backend()),
            )
            return step
    raise DrjaxError(
        f"A step on {size} example(s) at a time needs {needed / 1e9:.1f} GB, and there are "
        f"{limit / 1e9:.1f} GB for it. Please {SCALE_DOWN}. On a GPU, first try "
        "--config.train.rematerialise=true."
    )


def activations(
    config: Config, task: Task, loss: Any, shapes: Variables, example: Batch
) -> Activations:
    """Guesses an example's memory from what its gradient needs, to spare compiling too large."""
    objective = task.objective(task.network, loss, task.head.name)
    objective = augmented(objective, task.augmentation(config))

    def pullback(variables: Variables, batch: Batch) -> Any:
        key = jax.random.key(0)

        def terms(params: Any) -> LossTerms:
            keyed = batch | {"key": key[None]}
            return objective.terms(objective.measure(variables | {"params": params}, keyed, key)[0])

        return jax.vjp(terms, variables["params"])[1]

    def size(tree: Any) -> int:
        return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))

    with rematerialised(config.train.rematerialise):
        kept = jax.eval_shape(pullback, shapes, example)
    of_weights = {leaf.shape for leaf in jax.tree.leaves(shapes)}
    maps = [leaf.size for leaf in jax.tree.leaves((kept, example)) if leaf.shape not in of_weights]
    return Activations(max(size(kept) - size(shapes), size(example)), max(maps))


def _candidate_sizes(config: TrainConfig, examples_per_device: float) -> list[int]:
    sizes = [size for size in range(config.batch_size, 0, -1) if config.batch_size % size == 0]
    if (config.micro_batch or config.batch_size) % (processes := jax.process_count()):
        raise DrjaxError(
            f"{processes} processes can't share {config.micro_batch or config.batch_size} examples "
            f"equally. Set --config.train.{'micro_batch' if config.micro_batch else 'batch_size'} "
            f"to a multiple of {processes}."
        )
    if config.micro_batch is None:
        most = max(1, examples_per_device)
        return [s for s in sizes if s % processes == 0 and s // len(devices_for(s)) <= most]
    if config.micro_batch not in sizes:
        raise DrjaxError(
            f"train.micro_batch ({config.micro_batch}) must divide train.batch_size "
            f"({config.batch_size})."
        )
    return [config.micro_batch]


def _device_memory() -> float:
    """Returns the total, not what is free now, so that a resumed run splits its batch as before."""
    if statistics := jax.local_devices()[0].memory_stats():
        return 0.9 * statistics["bytes_limit"]
    total = psutil.virtual_memory().total
    container = Path("/sys/fs/cgroup/memory.max")
    if container.is_file() and (text := container.read_text().strip()).isdigit():
        total = min(total, int(text))
    return 0.9 * total - _HOST_RESERVE_BYTES
