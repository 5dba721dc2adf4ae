"""The training state, and the one jitted step that advances it."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Int

from drjax.data import Batch
from drjax.models.pretrained import Variables
from drjax.tasks.base import LossTerms, Objective

# The default schedule starts independent work early, which holds a third more memory.
_CPU_OPTIONS = {"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"}
# No atomic sums, and no choice of kernels by timing them.
_DETERMINISTIC_OPTIONS: dict[str, Any] = {
    "xla_gpu_deterministic_ops": True,
    "xla_gpu_autotune_level": 0,
}
# The collection that holds a moving average of all the others.
AVERAGE = "average"


class State(NamedTuple):
    variables: Variables
    optimizer: optax.OptState


def model_variables(variables: Variables) -> Variables:
    """What is validated and shipped: the moving average, if the recipe keeps one."""
    return variables.get(AVERAGE, variables)


class Stepper:
    """Data-parallel updates: the state is replicated over the mesh, and batches are split.

    A step is `micro_batches` calls, whose mean gradient makes one update.
    `average_steps` is the memory of the variables' moving average.
    """

    def __init__(
        self,
        objective: Objective,
        optimizer: optax.GradientTransformation,
        mesh: Mesh,
        *,
        micro_batches: int = 1,
        seed: int = 0,
        average_steps: int | None = None,
        deterministic: bool = False,
    ) -> None:
        self.micro_batches = micro_batches
        self.replicated = NamedSharding(mesh, PartitionSpec())
        self._objective, self._seed, self._average_steps = objective, seed, average_steps
        self._optimizer: Any = optimizer
        if micro_batches > 1:
            self._optimizer = optax.MultiSteps(optimizer, micro_batches)
        self._split = NamedSharding(mesh, PartitionSpec(*mesh.axis_names))
        options = _CPU_OPTIONS if jax.default_backend() == "cpu" else {}
        self.advance = jax.jit(
            self._advance,
            in_shardings=(self.replicated, self._split, None),
            out_shardings=self.replicated,
            donate_argnums=0,
            compiler_options=options | (_DETERMINISTIC_OPTIONS if deterministic else {}),
        )

    def start(self, state: State) -> State:
        """Puts a stored state on the mesh, with room to accumulate gradients."""
        # Copies, since a step overwrites its state in place.
        state = jax.tree.map(np.array, self._with_room(state))
        return jax.make_array_from_process_local_data(self.replicated, state)

    def place(self, batch: Batch) -> Batch:
        """Joins this process's part of a batch with the other processes' parts."""
        if jax.process_count() == 1:
            return batch
        return jax.make_array_from_process_local_data(self._split, batch)

    def compile(self, shapes: State, batch: Any) -> Any:
        """Compiles `advance` ahead of its first call, from a stored state's shapes."""
        placed = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=self.replicated),
            jax.eval_shape(self._with_room, shapes),
        )
        return self.advance.lower(placed, batch, 0).compile()

    def stored(self, state: State) -> State:
        """Between steps nothing is accumulated, so a checkpoint suits any micro-batch size."""
        optimizer: Any = state.optimizer
        return (
            state._replace(optimizer=optimizer.inner_opt_state) if self.micro_batches > 1 else state
        )

    def _with_room(self, state: State) -> State:
        if self.micro_batches == 1:
            return state
        room = self._optimizer.init(state.variables["params"])
        return state._replace(optimizer=room._replace(inner_opt_state=state.optimizer))

    def _advance(self, state: State, batch: Batch, call: Int[Array, ""]) -> tuple[State, LossTerms]:
        # The key comes from the call's number, so a resumed run draws what an unbroken one would.
        key = jax.random.fold_in(jax.random.key(self._seed), call)

        def loss(params: Any) -> tuple[Array, tuple[LossTerms, Variables]]:
            terms, changed = self._objective({**state.variables, "params": params}, batch, key)
            total = jnp.stack(list(terms.values())).sum()
            return total, ({"loss": total, **terms}, changed)

        params = state.variables["params"]
        gradients, (terms, changed) = jax.grad(loss, has_aux=True)(params)
        updates, optimizer = self._optimizer.update(gradients, state.optimizer, params)
        variables = {**state.variables, **changed, "params": optax.apply_updates(params, updates)}
        if self._average_steps:
            average = variables.pop(AVERAGE)
            # Early on the memory is shorter, so that the initial weights are soon forgotten.
            memory = jnp.minimum(self._average_steps * self.micro_batches, 1 + call / 10)
            variables[AVERAGE] = optax.incremental_update(dict(variables), average, 1 / memory)
        return State(variables, optimizer), terms
