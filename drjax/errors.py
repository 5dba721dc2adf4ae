"""The error for faults that the user can put right."""

import difflib
from collections.abc import Collection, Iterable, Mapping


class DrjaxError(Exception):
    """Names a cause and the next step. Commands print it without a traceback."""


def unknown(kind: str, name: str, known: Iterable[str]) -> DrjaxError:
    """The error for a misspelt name, with the nearest known one or else all of them."""
    choices = sorted(known)
    nearest = difflib.get_close_matches(name, choices, n=1)
    advice = f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(choices)}."
    return DrjaxError(f"Unknown {kind} {name!r}. {advice}")


def check_options(kind: str, options: Iterable[str], known: Collection[str]) -> None:
    for name in options:
        if name not in known:
            raise unknown(kind, name, known)


def check_switches(
    kind: str, options: Mapping[str, object], defaults: Mapping[str, object]
) -> None:
    """Any text is true in Python, so a misspelt "false" would turn a switch on."""
    for name, value in options.items():
        if isinstance(defaults[name], bool) and not isinstance(value, bool):
            raise DrjaxError(f"{name!r}, an {kind}, must be true or false, not {value!r}.")
