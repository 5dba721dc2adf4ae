"""What every command does: flags in, one library call, an exit code out.

Nothing here imports JAX until a command runs, so `--help` answers at once.
"""

import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from absl import flags

from drjax.errors import DrjaxError, unknown

if TYPE_CHECKING:
    from drjax.config import Config

_CONFIG_PREFIX = "--config."

Overrides = dict[str, str]


def run_command(
    usage: str | None,
    values: flags.FlagValues,
    action: Callable[[Overrides, list[str]], None],
    arguments: Sequence[str],
    *,
    takes_paths: bool = False,
) -> int:
    """Parses `arguments` into `values`, and gives `action` the `--config.FIELD`s and the paths."""
    if {"-h", "--help"} & set(arguments):
        print(usage)
        for name in values:
            print(f"  --{name:<15}{values[name].help}")
        return 0
    try:
        overrides, paths = _parse(values, arguments)
        if paths and not takes_paths:
            raise DrjaxError(f"Unexpected argument {paths[0]!r}. Quote a path that has spaces.")
        action(overrides, paths)
    except (DrjaxError, flags.Error, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def model_config(
    experiment: str | None, overrides: Overrides, adjustable: tuple[str, ...]
) -> "Config":
    """For commands that run a finished model, where only a few fields have any effect."""
    from drjax.config import Config
    from drjax.recipes import apply_overrides, load_experiment

    if fixed := [name for name in overrides if not name.startswith(adjustable)]:
        fields = " and ".join(f"{prefix}*" for prefix in adjustable)
        raise DrjaxError(f"--config.{fixed[0]} has no effect here; only {fields} can be set.")
    config = load_experiment(experiment) if experiment else Config()
    apply_overrides(config, overrides)
    return config


def set_up_process(*, small_steps: bool = False) -> None:
    from drjax import console, runtime

    console.show_messages()
    if small_steps:
        runtime.keep_freed_memory()
    runtime.keep_compiled_programs()


def _parse(values: flags.FlagValues, arguments: Sequence[str]) -> tuple[Overrides, list[str]]:
    values.unparse_flags()
    # Shells leave the tilde in --out=~/results alone.
    arguments = [
        re.sub(r"^(--[\w.]+=)~(?=/|$)", lambda m: f"{m[1]}{Path.home()}", a) for a in arguments
    ]
    remaining = iter(values(["drjax", *arguments], known_only=True)[1:])
    for name in values:
        if values[name].present > 1 and not isinstance(values[name], flags.MultiFlag):
            raise DrjaxError(f"--{name} was given more than once, and takes one value.")
    overrides, paths = {}, []
    for argument in remaining:
        name, equals, value = argument.partition("=")
        if not name.startswith("-"):
            paths.append(argument)
            continue
        if not name.startswith(_CONFIG_PREFIX):
            raise unknown("flag", name, [f"--{known}" for known in values])
        if not equals:
            raise DrjaxError(f"{name} needs a value, as in {name}=VALUE.")
        overrides[name.removeprefix(_CONFIG_PREFIX)] = value
    return overrides, paths
