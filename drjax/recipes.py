"""Reads a `Config` from an experiment file, and overrides its fields."""

import ast
import contextlib
import dataclasses
import runpy
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from drjax.config import Config, name_of
from drjax.errors import DrjaxError, check_options, unknown

_PACKAGE = Path(__file__).parent


def shipped_experiments() -> dict[str, Path]:
    # A wheel holds them inside the package, a checkout beside it.
    inside = _PACKAGE / "experiments"
    folder = inside if inside.is_dir() else _PACKAGE.parent / "experiments"
    return {path.stem: path for path in sorted(folder.glob("*.py"))}


def load_experiment(experiment: str | Path, overrides: Mapping[str, str] | None = None) -> Config:
    """Runs `get_config()` of a Python file, or of the shipped experiment of this name.

    `overrides` maps fields such as "train.steps" to their command-line text.
    """
    shipped = shipped_experiments()
    path = shipped.get(str(experiment), Path(experiment))
    if not path.is_file():
        if path.suffix or len(path.parts) > 1:
            raise DrjaxError(f"No such experiment file: {path}. Shipped: {', '.join(shipped)}.")
        raise unknown("experiment", str(experiment), shipped)
    try:
        config = runpy.run_path(str(path)).get("get_config", lambda: None)()
    except (ValidationError, AttributeError, SyntaxError) as error:
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == str(path)]
        place = f"{path}, line {frames[-1].lineno}" if frames else path
        raise DrjaxError(f"{place}: {explain(error)}\ndocs/config.md lists the fields.") from error
    if not isinstance(config, Config):
        raise DrjaxError(f"{path} must define get_config(), returning a drjax.config.Config.")
    apply_overrides(config, overrides or {})
    return config


def apply_overrides(config: Config, overrides: Mapping[str, str]) -> None:
    if "train.epochs" in overrides:
        config.train.steps = None  # The recipe's steps would hide the change.
    for path, text in overrides.items():
        _override(config, path, text)


def _override(config: Config, path: str, text: str) -> None:
    *parents, name = path.split(".")
    section: Any = config
    owner: Any = None
    for part in parents:
        _check_field(section, part, path)
        owner, section = section, getattr(section, part)
    value: Any = {"none": None, "true": True, "false": False}.get(text.lower(), text)
    with contextlib.suppress(ValueError, SyntaxError):
        value = ast.literal_eval(text)
    try:
        if isinstance(section, dict):
            setattr(owner, parents[-1], section | {name: value})  # So that it is checked.
        else:
            _check_field(section, name, path)
            setattr(section, name, value)
    except ValidationError as error:
        raise DrjaxError(f"--config.{path}={text}: {error.errors()[0]['msg']}.") from error


def as_json(config: Any) -> dict[str, Any]:
    """Turns a config, or any other checked dataclass, into plain values."""
    return TypeAdapter(type(config)).dump_python(config, mode="json", fallback=name_of)


def explain(error: Exception) -> str:
    """Describes in one line the first fault that a check found."""
    if not isinstance(error, ValidationError):
        return str(error)
    first = error.errors()[0]
    return f"{'.'.join(map(str, (error.title, *first['loc'])))}: {first['msg']}."


def _check_field(section: Any, name: str, path: str) -> None:
    if not dataclasses.is_dataclass(section):
        raise DrjaxError(f"--config.{path}: {name!r} follows a field that has no parts.")
    try:
        check_options("field", [name], [field.name for field in dataclasses.fields(section)])
    except DrjaxError as error:
        raise DrjaxError(f"--config.{path}: {error}") from error
