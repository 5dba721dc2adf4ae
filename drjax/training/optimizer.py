"""Builds a recipe's optimiser, from an Optax object or from names that a flag can give."""

import inspect
from collections.abc import Callable
from typing import Any

import jax
import optax

from drjax.config import Optimizer, OptimizerConfig
from drjax.errors import DrjaxError, check_options, check_switches
from drjax.models.pretrained import PRETRAINED_MODULES


def build_optimizer(
    config: OptimizerConfig | Optimizer, steps: int
) -> optax.GradientTransformation:
    """Chains clipping, L2 on the kernels, the named optimiser, and the backbone's own rate.

    An Optax optimiser is used as it is.
    """
    if not isinstance(config, OptimizerConfig):
        return optax.GradientTransformation(config.init, config.update)
    known = {"learning_rate": build_schedule(config, steps), "momentum": config.momentum}
    return optax.chain(
        optax.clip_by_global_norm(config.clip_norm) if config.clip_norm else optax.identity(),
        optax.add_decayed_weights(config.l2, _kernels) if config.l2 else optax.identity(),
        _call(_from_optax("optimiser", config.name, "learning_rate"), known, config.options),
        optax.masked(optax.scale(config.backbone_rate), _backbone),
    )


def build_schedule(config: OptimizerConfig, steps: int) -> optax.Schedule:
    """Returns the given schedule, or a named one that spans the run from the learning rate."""
    if callable(config.schedule):
        return config.schedule
    schedule, rate = _from_optax("schedule", config.schedule), config.learning_rate
    warms_up = "peak_value" in inspect.signature(schedule).parameters
    known = {
        "value": rate,
        "peak_value": rate,
        "init_value": 0.0 if warms_up else rate,
        "end_value": 0.0,
        "decay_steps": steps,
        "transition_steps": steps,
        "warmup_steps": steps // 20,
    }
    return _call(schedule, known, config.schedule_options)


def _from_optax(kind: str, name: str, parameter: str | None = None) -> Callable[..., Any]:
    module = optax if parameter else optax.schedules
    functions = dict(inspect.getmembers(module, inspect.isfunction))
    fitting = [
        n for n, f in functions.items() if parameter in (None, *inspect.signature(f).parameters)
    ]
    check_options(f"Optax {kind}", [name], fitting)
    return functions[name]


def _call(function: Callable[..., Any], known: dict[str, Any], options: dict[str, Any]) -> Any:
    """Passes all `options`, and those of `known` that the function takes."""
    parameters = inspect.signature(function).parameters
    kind = f"option of optax.{function.__name__}"
    check_options(kind, options, parameters)
    check_switches(kind, options, {name: each.default for name, each in parameters.items()})
    try:
        return function(**{k: v for k, v in known.items() if k in parameters} | options)
    except (TypeError, ValueError) as error:
        raise DrjaxError(f"config.optimizer: optax.{function.__name__}: {error}") from error


def _backbone(params: Any) -> Any:
    return {module: module in PRETRAINED_MODULES for module in params}


def _kernels(params: Any) -> Any:
    return jax.tree.map_with_path(lambda path, _: path[-1].key == "kernel", params)
