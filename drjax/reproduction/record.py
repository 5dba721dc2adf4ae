"""What a study's folder holds of each run."""

import json
from pathlib import Path
from typing import Any, NamedTuple

from drjax.errors import DrjaxError
from drjax.evaluation.stored import read_results
from drjax.files import write_json
from drjax.reproduction.runs import EXPERIMENTS, SHIPPED, WITHOUT_CRF

RUNS, SCORES, FIGURES = "runs", "scores", "figures"
_COSTS = "costs.json"


class Outcome(NamedTuple):
    folder: Path  # As `evaluate` writes it.
    metrics: dict[str, Any]
    costs: dict[str, Any]


def read_json(path: Path) -> dict[str, Any]:
    """Empty if there is no such file."""
    try:
        return dict(json.loads(path.read_bytes())) if path.exists() else {}
    except (ValueError, TypeError) as error:
        raise DrjaxError(f"{path} is damaged ({error}). Delete it.") from error


def is_scored(folder: Path, key: str) -> bool:
    """Whether it holds the scores of the model and photos that `key` stands for. If not, it
    leaves the tables until `mark_scored`."""
    if read_json(folder / _COSTS).get("key") != key:
        (folder / _COSTS).unlink(missing_ok=True)
    return (folder / _COSTS).exists()


def mark_scored(folder: Path, key: str, costs: dict[str, Any]) -> None:
    write_json(folder / _COSTS, {"key": key, **costs})


def outcomes(out: Path) -> dict[str, Outcome]:
    """Of the runs that are scored so far."""
    folders = (out / SCORES / name for name in (*EXPERIMENTS, WITHOUT_CRF, SHIPPED))
    return {
        folder.name: Outcome(folder, read_results(folder).metrics, costs)
        for folder in folders
        if (costs := read_json(folder / _COSTS))
    }
