"""Spreads a recipe's step over the devices of all processes."""

from typing import Any

import jax
import numpy as np
import optax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from drjax.config import Config
from drjax.data import Batch
from drjax.models.stages import rematerialised
from drjax.tasks.base import LossTerms, Task
from drjax.training.step import State, make_train_step

# The default schedule starts independent work early, which holds a third more memory.
_CPU_OPTIONS = {"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"}
# No atomic sums, and no choice of kernels by timing them.
_DETERMINISTIC_OPTIONS: dict[str, Any] = {
    "xla_gpu_deterministic_ops": True,
    "xla_gpu_autotune_level": 0,
}


class ShardedStep:
    """A recipe's `make_train_step`, with the state on every device and the batch split over them.

    A call overwrites the state that it is given.
    """

    def __init__(
        self,
        config: Config,
        task: Task,
        optimizer: optax.GradientTransformation,
        loss: Any,
        micro_batch: int,
    ) -> None:
        self.micro_batch = micro_batch
        self.mesh = Mesh(devices_for(micro_batch), ("batch",))
        self._replicated = NamedSharding(self.mesh, PartitionSpec())
        self._split = NamedSharding(self.mesh, PartitionSpec("batch"))
        step = make_train_step(
            task.network,
            optimizer,
            loss,
            head=task.head.name,
            micro_batches=config.train.batch_size // micro_batch,
            ema_steps=config.train.average_steps or 1,
            augment=task.augmentation(config),
        )

        def seeded(state: State, batch: Batch) -> tuple[State, LossTerms]:
            # The key comes from the step, so a resumed run draws what an unbroken one would.
            key = jax.random.fold_in(jax.random.key(config.seed), state.step)
            with rematerialised(config.train.rematerialise):
                return step(state, batch, key)

        options = _CPU_OPTIONS if jax.default_backend() == "cpu" else {}
        self._step = jax.jit(
            seeded,
            in_shardings=(self._replicated, self._split),
            out_shardings=self._replicated,
            donate_argnums=0,
            compiler_options=options
            | (_DETERMINISTIC_OPTIONS if config.train.deterministic else {}),
        )

    def __call__(self, state: State, batch: Batch) -> tuple[State, LossTerms]:
        """Takes a step. `batch` is this process's part."""
        if jax.process_count() > 1:
            batch = jax.make_array_from_process_local_data(self._split, batch)
        return self._step(state, batch)

    def place(self, state: State) -> State:
        """Returns a copy of the state on every device."""
        copy = jax.tree.map(np.array, state)
        return jax.make_array_from_process_local_data(self._replicated, copy)

    def compile(self, shapes: State, batch: Any) -> Any:
        """Compiles the step ahead of its first call."""
        placed = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=self._replicated), shapes
        )
        return self._step.lower(placed, batch).compile()


def devices_for(micro_batch: int) -> list[Any]:
    """Returns the most devices that can share a micro-batch equally, as many from each process."""
    each = [jax.local_devices(process) for process in range(jax.process_count())]
    most = min(map(len, each))
    count = max(n for n in range(1, most + 1) if micro_batch % (n * len(each)) == 0)
    return [device for devices in each for device in devices[:count]]
