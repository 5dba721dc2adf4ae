"""Fits a recipe's batch to the machine, by accumulating gradients over parts of it."""

import logging
from pathlib import Path
from typing import Any

import jax
import optax
import psutil
from jax.sharding import Mesh

from drjax import hosts
from drjax.config import Config, TrainConfig
from drjax.data import Batch
from drjax.errors import DrjaxError
from drjax.models.pretrained import Variables
from drjax.tasks.base import Objective
from drjax.training.step import State, Stepper

_log = logging.getLogger(__name__)

SCALE_DOWN = (
    "train on crops (--config.data.crop=256) or on smaller frames (--config.data.scale=0.5)"
)
# Larger micro-batches make a CPU no faster.
_CPU_AIM_BYTES = 4e9
# For Python, the libraries and decoded frames.
_HOST_RESERVE_BYTES = 1.5e9


def fit_to_memory(
    config: Config,
    objective: Objective,
    optimizer: optax.GradientTransformation,
    shapes: State,
    example: Batch,
) -> Stepper:
    """The compiled stepper with the largest micro-batch that fits. `example` is a batch of one."""
    limit = config.train.memory_gb * 1e9 if config.train.memory_gb else _device_memory()
    limit = min(hosts.gather(limit))
    aim = min(limit, _CPU_AIM_BYTES) if jax.default_backend() == "cpu" else limit
    for size in _candidate_sizes(config.train, aim / activation_bytes(objective, shapes, example)):
        mesh = Mesh(_devices_for(size), ("batch",))
        parts = config.train.batch_size // size
        stepper = Stepper(
            objective,
            optimizer,
            mesh,
            micro_batches=parts,
            seed=config.seed,
            average_steps=config.train.average_steps,
            deterministic=config.train.deterministic,
        )
        batch = {k: jax.ShapeDtypeStruct((size, *v.shape[1:]), v.dtype) for k, v in example.items()}
        usage = stepper.compile(shapes, batch).memory_analysis()
        needed = usage.temp_size_in_bytes + usage.argument_size_in_bytes
        if needed <= limit:
            _log.info(
                "A step takes %d at a time, in %.1f GB on each of %d %s device(s).",
                *(size, needed / 1e9, mesh.size, jax.default_backend()),
            )
            return stepper
    raise DrjaxError(
        f"A step on {size} example(s) at a time needs {needed / 1e9:.1f} GB, and there are "
        f"{limit / 1e9:.1f} GB for it. Please {SCALE_DOWN}. On a GPU, first try "
        "--config.train.rematerialise=true."
    )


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
        return [s for s in sizes if s % processes == 0 and s // len(_devices_for(s)) <= most]
    if config.micro_batch not in sizes:
        raise DrjaxError(
            f"train.micro_batch ({config.micro_batch}) must divide train.batch_size "
            f"({config.batch_size})."
        )
    return [config.micro_batch]


def _devices_for(micro_batch: int) -> list[Any]:
    """The most devices that can share a micro-batch equally, as many from each process."""
    each = [jax.local_devices(process) for process in range(jax.process_count())]
    most = min(map(len, each))
    count = max(n for n in range(1, most + 1) if micro_batch % (n * len(each)) == 0)
    return [device for devices in each for device in devices[:count]]


def activation_bytes(objective: Objective, shapes: State, example: Batch) -> int:
    """A guess from what the backward pass keeps, which saves compiling sizes that can't fit."""

    def pullback(variables: Variables, batch: Batch) -> Any:
        def terms(params: Any) -> Any:
            return objective({**variables, "params": params}, batch, jax.random.key(0))[0]

        return jax.vjp(terms, variables["params"])[1]

    def size(tree: Any) -> int:
        return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))

    kept = size(jax.eval_shape(pullback, shapes.variables, example))
    return max(kept - size(shapes.variables), size(example))


def _device_memory() -> float:
    """Totals, not what is free now, so that a resumed run splits its batch as before."""
    if statistics := jax.local_devices()[0].memory_stats():
        return 0.9 * statistics["bytes_limit"]
    total = psutil.virtual_memory().total
    container = Path("/sys/fs/cgroup/memory.max")
    if container.is_file() and (text := container.read_text().strip()).isdigit():
        total = min(total, int(text))
    return 0.9 * total - _HOST_RESERVE_BYTES
