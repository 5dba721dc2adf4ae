"""What every command does: flags in, one library call, an exit code out.

Nothing here imports JAX until a command runs, so `--help` answers at once.
"""

import os
import re
import sys
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from absl import flags

from drjax.errors import DrjaxError, unknown

if TYPE_CHECKING:
    from drjax.config import Config

_CONFIG_PREFIX = "--config."
_HOST_FLAGS = ("coordinator", "processes", "process_id")
DATA_HELP = "IDRiD, your own folder or manifest, or 'synthetic'. Repeatable."
CAMERA_MARKS_HELP = "--nocamera_marks keeps what recurs at one place in different eyes."
MODEL_HELP = "A run, a bundle or a Hugging Face name. Several make an ensemble."

Overrides = dict[str, str]


class Arguments(NamedTuple):
    """What the command line holds beside the flags."""

    overrides: Overrides  # The `--config.FIELD`s.
    paths: list[str]


def run_command(
    usage: str | None,
    values: flags.FlagValues,
    action: Callable[[Arguments], None],
    arguments: Sequence[str],
    *,
    takes_paths: bool = False,
) -> int:
    """Parses `arguments` into `values`, and gives `action` the rest."""
    if {"-h", "--help"} & set(arguments):
        print(usage)
        for name in values:
            print(f"  --{name:<15}{values[name].help}")
        return 0
    code = 1
    try:
        parsed = _parse(values, arguments)
        if parsed.paths and not takes_paths:
            raise DrjaxError(
                f"Unexpected argument {parsed.paths[0]!r}. Quote a path that has spaces."
            )
        action(parsed)
        return 0
    except (DrjaxError, flags.Error, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
    except MemoryError:
        print("Error: Out of memory. Close other programs, or use smaller photos.", file=sys.stderr)
    except KeyboardInterrupt:
        code = 130
    except Exception:
        if not _has_peers():
            raise
        traceback.print_exc()
        print("Error: If another process has stopped, the same command resumes.", file=sys.stderr)
    if _has_peers():
        # An orderly exit would wait for the other processes, which are waiting for this one.
        sys.stderr.flush()
        os._exit(code)
    return code


def define_host_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_string("coordinator", None, "For several hosts: HOST:PORT of process 0.", values)
    flags.DEFINE_integer("processes", None, "Their number.", 1, None, values)
    flags.DEFINE_integer("process_id", None, "This one's, from 0. Slurm sets all.", 0, None, values)


def model_config(
    experiment: str | None, overrides: Overrides, adjustable: tuple[str, ...]
) -> Config:
    """Returns the config of a command that trains nothing, where few fields have any effect."""
    from drjax.config import Config
    from drjax.recipes import apply_overrides, load_experiment

    if fixed := [name for name in overrides if not name.startswith(adjustable)]:
        fields = " and ".join(f"{prefix}*" for prefix in adjustable)
        raise DrjaxError(
            f"--config.{fixed[0]} has no effect here"
            + (fields and f"; only {fields} can be set")
            + "."
        )
    config = load_experiment(experiment) if experiment else Config()
    apply_overrides(config, overrides)
    return config


def set_up_process(*, small_steps: bool = False, hosts: flags.FlagValues | None = None) -> None:
    """Sets up messages, the allocator and the compilation cache, and joins any other `hosts`."""
    from drjax import runtime
    from drjax._io import console

    console.show_messages()
    if small_steps:
        runtime.keep_freed_memory()
    runtime.keep_compiled_programs()
    if hosts is not None:
        _join_hosts(hosts)


def announce(*parts: object) -> None:
    """Prints a command's result, from one process."""
    from rich.console import Console

    from drjax import hosts

    if hosts.is_main():
        Console(markup=False, highlight=False, emoji=False).print(*parts, soft_wrap=True)


def _join_hosts(values: flags.FlagValues) -> None:
    from drjax import hosts
    from drjax._io import console

    hosts.join(*(getattr(values, name) for name in _HOST_FLAGS))
    settings = {name: getattr(values, name) for name in values if name not in _HOST_FLAGS}
    if not hosts.agree(settings):
        raise DrjaxError(
            "The processes were given different flags. To work alone, add --processes=1."
        )
    if not hosts.is_main():
        console.console.quiet = True


def _has_peers() -> bool:
    return "jax" in sys.modules and sys.modules["jax"].distributed.is_initialized()


def _parse(values: flags.FlagValues, arguments: Sequence[str]) -> Arguments:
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
    return Arguments(overrides, paths)
