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
        return [thing.func, thing.args, dict(sorted(thing.keywords.items()))]
    if isinstance(thing, tuple | list):
        return list(thing)
    if isinstance(thing, dict):
        return list(thing.items())
    if isinstance(thing, set | frozenset):
        return sorted(thing, key=repr)
    if isinstance(thing, types.MethodType):
        return [thing.__self__]
    # A library's own names and defaults may change with its version, and a run must still resume.
    library = (getattr(thing, "__module__", None) or "").partition(".")[0]
    if isinstance(thing, types.FunctionType):
        cells = [cell.cell_contents for cell in thing.__closure__ or ()]
        if library in ("drjax", "optax"):
            return cells
        if library != "jax":
            return [thing.__name__, *cells, thing.__defaults__, thing.__kwdefaults__]
    if library in ("jax", "numpy") or isinstance(thing, type):
        return [name_of(thing)]
    if hasattr(thing, "__wrapped__"):
        return [thing.__wrapped__]
    has_settings = dataclasses.is_dataclass(thing) or callable(thing)
    return [getattr(thing, "__dict__", {})] if has_settings else []
