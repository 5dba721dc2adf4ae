"""Describes the settings inside a recipe's Python objects, which their names don't show."""

import dataclasses
import functools
import hashlib
import types
from typing import Any

import jax
import numpy as np

from drjax.config import Config, OptimizerConfig, name_of

_DEPTH = 12


def code_settings(config: Config) -> dict[str, Any]:
    """Returns the values that each custom loss, schedule and Optax object was made with."""
    optimizer = config.optimizer
    own = optimizer.schedule if isinstance(optimizer, OptimizerConfig) else optimizer
    return {"loss.custom": _values(config.loss.custom), "optimizer": _values(own)}


def _values(thing: Any, above: tuple[int, ...] = ()) -> list[str]:
    """Lists the numbers and texts within partials, closures, defaults and objects, in order."""
    if isinstance(thing, bool | int | float | str):
        return [repr(thing)]
    if isinstance(thing, np.ndarray | np.generic | jax.Array):
        array = np.asarray(thing)
        return [str(array) if array.size == 1 else hashlib.sha256(array.tobytes()).hexdigest()[:16]]
    if id(thing) in above or len(above) > _DEPTH:
        return []
    return [value for part in _parts(thing) for value in _values(part, (*above, id(thing)))]


def _parts(thing: Any) -> list[Any]:
    if isinstance(thing, functools.partial):
        return [name_of(thing), thing.func, thing.args, sorted(thing.keywords.items())]
    if isinstance(thing, tuple):
        return list(thing)
    if isinstance(thing, types.MethodType):
        return [thing.__self__]
    if isinstance(thing, types.FunctionType):
        cells = [cell.cell_contents for cell in thing.__closure__ or ()]
        # A library's own defaults may change with its version, and a run must still resume.
        is_library = (thing.__module__ or "").partition(".")[0] in ("drjax", "optax", "jax")
        return cells if is_library else [*cells, thing.__defaults__, thing.__kwdefaults__]
    if isinstance(thing, list):
        return thing
    if isinstance(thing, dict):
        return list(thing.values())
    if isinstance(thing, type) or not (dataclasses.is_dataclass(thing) or callable(thing)):
        return []
    return [value for name, value in getattr(thing, "__dict__", {}).items() if name[0] != "_"]
