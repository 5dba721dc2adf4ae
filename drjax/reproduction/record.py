"""What a study's folder holds of each run."""

import contextlib
import json
from pathlib import Path
from typing import Any, NamedTuple

from drjax._io.files import write_json
from drjax.errors import DrjaxError
from drjax.reports.stored import read_results
from drjax.reproduction.budgets import EXPERIMENTS, FLAGSHIP, WITHOUT_CRF

RUNS, SCORES, FIGURES = "runs", "scores", "figures"
_COSTS = "costs.json"


class Outcome(NamedTuple):
    folder: Path  # As `evaluate` writes it.
    metrics: dict[str, Any]
    costs: dict[str, Any]


def read_json(path: Path) -> dict[str, Any]:
    """Reads a record, which is empty if there is no such file."""
    try:
        return dict(json.loads(path.read_bytes())) if path.exists() else {}
    except (ValueError, TypeError) as error:
        raise DrjaxError(f"{path} is damaged ({error}). Delete it.") from error


def outcome_in(folder: Path) -> Outcome | None:
    """Reads a run's outcome. It is None unless whole, so that the study scores it again."""
    with contextlib.suppress(DrjaxError):
        if costs := read_json(folder / _COSTS):
            return Outcome(folder, read_results(folder).metrics, costs)
    return None


def withdraw(folder: Path) -> None:
    """Keeps outdated scores out of the tables until `mark_scored`."""
    (folder / _COSTS).unlink(missing_ok=True)


def mark_scored(folder: Path, key: str, costs: dict[str, Any]) -> None:
    """Records what a run cost, under a `key` that stands for the model and the photos."""
    write_json(folder / _COSTS, {"key": key, **costs})


def outcomes(out: Path) -> dict[str, Outcome]:
    """Returns the outcomes of the runs that are scored so far."""
    folders = (out / SCORES / name for name in (*EXPERIMENTS, WITHOUT_CRF, FLAGSHIP))
    return {folder.name: found for folder in folders if (found := outcome_in(folder))}
