"""What every command does: flags in, one library call, an exit code out.

Nothing here imports JAX until a command runs, so `--help` answers at once.
"""

import sys
from collections.abc import Callable, Sequence

from absl import flags

from drjax.errors import DrjaxError, unknown

_CONFIG_PREFIX = "--config."

Overrides = dict[str, str]


def run_command(
    usage: str | None,
    values: flags.FlagValues,
    action: Callable[[Overrides], None],
    arguments: Sequence[str],
) -> int:
    """Parses `arguments` into `values`, and calls `action` with the `--config.FIELD` ones."""
    if {"-h", "--help"} & set(arguments):
        print(usage)
        for name in values:
            print(f"  --{name:<13}{values[name].help}")
        return 0
    try:
        action(_parse(values, arguments))
    except (DrjaxError, flags.Error, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def set_up_process(*, small_steps: bool = False) -> None:
    from drjax import console, runtime

    console.show_messages()
    if small_steps:
        runtime.keep_freed_memory()
    runtime.keep_compiled_programs()


def _parse(values: flags.FlagValues, arguments: Sequence[str]) -> Overrides:
    values.unparse_flags()
    remaining = iter(values(["drjax", *arguments], known_only=True)[1:])
    for name in values:
        if values[name].present > 1:
            raise DrjaxError(f"--{name} was given more than once, and takes one value.")
    overrides = {}
    for argument in remaining:
        name, equals, value = argument.partition("=")
        if not name.startswith("-"):
            raise DrjaxError(f"Unexpected argument {argument!r}. Quote a path that has spaces.")
        if not name.startswith(_CONFIG_PREFIX):
            raise unknown("flag", name, [f"--{known}" for known in values])
        if not equals:
            raise DrjaxError(f"{name} needs a value, as in {name}=VALUE.")
        overrides[name.removeprefix(_CONFIG_PREFIX)] = value
    return overrides
