"""Scores as terminal tables and as CSV."""

import contextlib
import csv
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from rich import box
from rich.table import Table

from drjax.files import replacing

Rows = Sequence[Mapping[str, Any]]

_PAPER_SCORES = ("global_accuracy", "mean_accuracy", "mean_iou", "weighted_iou", "mean_bf")
_LESION_SCORES = ("sensitivity", "sensitivity_at_1", "sensitivity_at_10")


def score_tables(metrics: Mapping[str, Any]) -> Iterator[Table | str]:
    """The main scores of metrics.json, in percent."""
    rows = {**metrics["classes"], "lesion mean": metrics["lesion_mean"]}
    photos = f"{metrics['photos']} {metrics['dataset']} photos ({metrics['split']})"
    crf = " with the CRF" if metrics.get("crf") else ""
    owner = f" of {metrics['network']}" if "network" in metrics else ""
    yield _table(f"Pixel scores{owner} on {photos}{crf}, %", rows, list(metrics["lesion_mean"]))
    yield _table("The paper's six-way scores, %", {"": metrics["paper"]}, _PAPER_SCORES)
    title = "Lesions found, %: by the masks, and at 1 and 10 false detections a photo"
    yield _table(title, metrics["lesion_level"], _LESION_SCORES)
    if healthy := metrics.get("lesion_free"):
        yield (
            "False lesions on each of {photos} lesion-free photos: "
            "median {median_false_lesions:g}, mean {mean_false_lesions:.1f}."
        ).format(**healthy)
    if "boxes" in metrics:
        rows = {**metrics["boxes"]["classes"], "lesion mean": metrics["boxes"]["lesion_mean"]}
        yield _table("Boxes, %", rows, ("ap", "iou"))


@contextlib.contextmanager
def csv_writer(path: Path, columns: Sequence[str]) -> Iterator[Callable[[Rows], None]]:
    """Yields a function that appends rows. The file appears when the block ends well."""
    with (
        replacing(path) as temporary,
        temporary.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        writer = csv.DictWriter(file, columns)
        writer.writeheader()
        yield lambda rows: writer.writerows({k: _inert(v) for k, v in row.items()} for row in rows)


def write_csv(rows: Rows, path: Path, columns: Sequence[str] | None = None) -> None:
    with csv_writer(path, columns or list(rows[0])) as write:
        write(rows)


def percent(score: float | None) -> str:
    return "-" if score is None else f"{100 * score:.1f}"


def _inert(value: Any) -> Any:
    """A leading quote keeps a spreadsheet from running a file's name as a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith(tuple("=+-@\t\r")) else value


def _table(title: str, rows: Mapping[str, Mapping[str, Any]], columns: Sequence[str]) -> Table:
    table = Table("", title=title, title_justify="left", box=box.SIMPLE_HEAD, min_width=len(title))
    for column in columns:
        table.add_column(column, justify="right")
    for name, scores in rows.items():
        table.add_row(name, *(percent(scores[column]) for column in columns))
    return table
