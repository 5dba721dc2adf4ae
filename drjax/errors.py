"""The error for faults that the user can put right."""

import contextlib
import difflib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence


class DrjaxError(Exception):
    """Names a cause and the next step. Commands print it without a traceback."""


class Problems(DrjaxError):
    """Everything that is wrong with a data set, so that one round of fixes is enough."""

    def __init__(self, problems: Sequence[str], shown: int = 10) -> None:
        self.problems = list(problems)
        lines = self.problems[:shown]
        if len(problems) > 1:
            lines = [f"The data set has {len(problems)} problems:", *(f"- {p}" for p in lines)]
        if len(problems) > shown:
            lines.append("`drjax prepare` lists them all.")
        super().__init__("\n".join(lines))


@contextlib.contextmanager
def noting(problems: list[str]) -> Iterator[None]:
    """Adds the block's error to `problems`, in place of raising it."""
    try:
        yield
    except DrjaxError as error:
        problems += error.problems if isinstance(error, Problems) else [str(error)]


def first_line(error: Exception) -> str:
    """Shortens a library's error, which may have no text at all."""
    return str(error).strip().partition("\n")[0][:300] or type(error).__name__


def missing_extra(work: str, extra: str) -> DrjaxError:
    return DrjaxError(
        f"{work} needs the `{extra}` extra. In a clone, run: pip install -e '.[{extra}]'"
    )


def unknown(kind: str, name: str, known: Iterable[str]) -> DrjaxError:
    """Makes the error for a misspelt name, with the nearest known one or else all of them."""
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
    """Refuses text for a switch, since a misspelt "false" would be true in Python."""
    for name, value in options.items():
        if isinstance(defaults[name], bool) and not isinstance(value, bool):
            raise DrjaxError(f"{name!r}, an {kind}, must be true or false, not {value!r}.")
