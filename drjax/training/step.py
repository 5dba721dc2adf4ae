"""The training state, and the one jitted step that advances it."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from drjax.data import Batch
from drjax.losses.terms import Loss
from drjax.models.pretrained import Variables
from drjax.tasks import task_type
from drjax.tasks.base import Augment, LossTerms, Objective, Sums


class State(NamedTuple):
    """All that a training step changes.

    Attributes:
        variables: the network's, as its `apply` takes them.
        step: the number of updates so far.
        ema: the exponential moving average of `variables`, if one is kept.
    """

    variables: Variables
    optimizer: optax.OptState
    step: Int[Array, ""]
    ema: Variables | None = None

    @property
    def final_variables(self) -> Variables:
        """The variables to validate and to ship: the EMA, if one is kept."""
        return self.variables if self.ema is None else self.ema


TrainStep = Callable[[State, Batch, PRNGKeyArray], tuple[State, LossTerms]]


def init_state(
    variables: Variables, optimizer: optax.GradientTransformation, *, ema: bool = False
) -> State:
    """Returns the state before the first step. `ema` makes room for an EMA of the weights."""
    average = jax.tree.map(jnp.array, variables) if ema else None
    return State(variables, optimizer.init(variables["params"]), jnp.zeros((), jnp.int32), average)


def make_train_step(
    module: nn.Module,
    optimizer: optax.GradientTransformation,
    loss: Loss | None = None,
    *,
    head: str | None = None,
    micro_batches: int = 1,
    ema_steps: int = 100,
    augment: Augment | None = None,
) -> TrainStep:
    """Returns the jitted function `step(state, batch, key)`, which gives a new state and metrics.

    A batch is a dict. Its `image` is `[batch, height, width, 3]`, normalised or uint8. Its truth is
    `label`, `[batch, height, width]` with 0 for background, or `masks`, `[batch, height, width,
    classes]`. An optional `valid` goes to the loss. The metrics hold the `loss`.

    The step runs wherever its arguments lie, so it follows their sharding.

    Args:
        module: any Linen module that is called as `module(images, train=...)`.
        loss: a function `loss(logits, targets)`, which is also given `valid` and `activation` if it
            takes them. `FasterRCNN` has its own, for `boxes`, `labels` and `annotated`.
        head: "softmax" or "sigmoid". By default it follows from the number of masks, or else from
            the module's `head` field, or else is a softmax.
        micro_batches: the network sees the batch in this many parts, to save memory. The loss
            still covers the whole batch, but batch norm covers a part.
        ema_steps: the memory of the EMA, if the state has one.
        augment: turns a key and one example into the example to learn from.
    """
    objective = task_type(type(module)).objective(module, loss, head)
    if augment is not None:
        objective = augmented(objective, augment)

    @jax.jit
    def step(state: State, batch: Batch, key: PRNGKeyArray) -> tuple[State, LossTerms]:
        example_key, network_key = jax.random.split(key)
        if augment is not None:
            # An example has its own key, so splitting the batch changes no augmentation.
            batch = {**batch, "key": jax.random.split(example_key, len(batch["image"]))}
        gradients, terms, variables = (
            _gradients(objective, state.variables, batch, network_key)
            if micro_batches == 1
            else _accumulated_gradients(
                objective, state.variables, batch, network_key, micro_batches
            )
        )
        # Some transformations, such as `reduce_on_plateau`, watch the loss.
        updates, optimizer_state = optax.with_extra_args_support(optimizer).update(
            gradients, state.optimizer, variables["params"], value=_total(terms)
        )
        # A frozen parameter has no gradient, but weight decay would still shrink it.
        updates = jax.tree.map_with_path(
            lambda path, x: 0 * x if objective.is_frozen([part.key for part in path]) else x,
            updates,
        )
        variables = {**variables, "params": optax.apply_updates(variables["params"], updates)}
        ema = state.ema
        if ema is not None:
            # Early on the memory is shorter, so that the initial weights are soon forgotten.
            memory = jnp.minimum(ema_steps, 1 + state.step / 10)
            ema = optax.incremental_update(variables, ema, 1 / memory)
        metrics = {"loss": _total(terms), **terms}
        return State(variables, optimizer_state, state.step + 1, ema), metrics

    return step


def augmented(objective: Objective, augment: Augment) -> Objective:
    """Returns the objective of batches that are yet to be augmented, each example by its `key`."""

    def measure(variables: Variables, batch: Batch, key: PRNGKeyArray) -> tuple[Sums, Variables]:
        examples = {name: value for name, value in batch.items() if name != "key"}
        # Without the barrier, XLA repeats the resampling inside each operation that reads it.
        prepared = jax.lax.optimization_barrier(jax.vmap(augment)(batch["key"], examples))
        return objective.measure(variables, prepared, key)

    return objective._replace(measure=measure)


def _total(terms: LossTerms) -> Float[Array, ""]:
    return jnp.stack(list(terms.values())).sum()


def _gradients(
    objective: Objective, variables: Variables, batch: Batch, key: PRNGKeyArray
) -> tuple[Any, LossTerms, Variables]:
    """Returns the gradients, the terms of the loss, and the variables with new statistics."""

    def loss(params: Any) -> tuple[Array, tuple[LossTerms, Variables]]:
        sums, changed = objective.measure({**variables, "params": params}, batch, key)
        terms = objective.terms(sums)
        return _total(terms), (terms, changed)

    gradients, (terms, changed) = jax.grad(loss, has_aux=True)(variables["params"])
    return gradients, terms, {**variables, **changed}


def _accumulated_gradients(
    objective: Objective, variables: Variables, batch: Batch, key: PRNGKeyArray, count: int
) -> tuple[Any, LossTerms, Variables]:
    """Returns what `_gradients` does, while holding the activations of one part at a time.

    An overlap loss is no mean over examples, so the parts' own gradients would not add up to its
    gradient. A first pass measures the whole batch, which gives the loss's slope in each measured
    sum. A second pass carries those slopes back through the network. Where they don't depend on
    the network, as for cross-entropy, the compiler drops it from the first pass.
    """
    if len(batch["image"]) % count:
        raise ValueError(f"A batch of {len(batch['image'])} can't be split in {count} equal parts.")

    # Each part takes every so many examples, so that it still lies on all of the batch's devices.
    def split(x: Array) -> Array:
        return x.reshape(-1, count, *x.shape[1:]).swapaxes(0, 1)

    def terms_of(sums: Sums) -> LossTerms:
        joined = jax.tree.map(lambda x: x.swapaxes(0, 1).reshape(-1, *x.shape[2:]), sums)
        return objective.terms(joined)

    parts = jax.tree.map(split, batch), jax.random.split(key, count)
    sums = jax.lax.map(lambda part: objective.measure(variables, *part)[0], parts)
    slopes = _floats(jax.grad(lambda sums: _total(terms_of(sums)), allow_int=True)(sums))

    def add_part(carry: Any, inputs: Any) -> tuple[Any, Sums]:
        (total, current), (part, own_slopes) = carry, inputs

        def linearised(params: Any) -> tuple[Array, tuple[Sums, Variables]]:
            own, changed = objective.measure({**current, "params": params}, *part)
            products = map(jnp.vdot, own_slopes, _floats(own), strict=True)
            return functools.reduce(jnp.add, products), (own, changed)

        gradients, (own, changed) = jax.grad(linearised, has_aux=True)(variables["params"])
        return (jax.tree.map(jnp.add, total, gradients), {**current, **changed}), own

    statistics = {name: tree for name, tree in variables.items() if name != "params"}
    start = jax.tree.map(jnp.zeros_like, variables["params"]), statistics
    (gradients, statistics), sums = jax.lax.scan(add_part, start, (parts, slopes))
    return gradients, terms_of(sums), {**variables, **statistics}


def _floats(tree: Any) -> list[Array]:
    return [leaf for leaf in jax.tree.leaves(tree) if jnp.issubdtype(leaf.dtype, jnp.floating)]
