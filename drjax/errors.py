"""The error for faults that the user can put right."""

import difflib
from collections.abc import Collection, Iterable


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
