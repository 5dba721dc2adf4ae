"""A comparison of evaluations as HTML, Markdown, CSV and LaTeX."""

from pathlib import Path
from typing import Any, NamedTuple

from drjax.metrics.bootstrap import SCORES
from drjax.reports import write_page
from drjax.reports.scores import PAPER_SCORES, resampled
from drjax.reports.tables import Table, percent, with_interval, write_csv, write_texts


class Comparison(NamedTuple):
    """`rows` are those of comparison.csv. Differences are from the first of `names`."""

    names: list[str]
    photos: int
    groups: int
    rows: list[dict[str, Any]]
    cautions: list[str]


def comparison_tables(comparison: Comparison) -> list[Table]:
    """Returns a table for each score, and then one of the paper's scores."""
    cells = {(r["evaluation"], r["class"], r["score"]): r for r in comparison.rows}
    names, over = comparison.names, resampled(comparison.photos, comparison.groups)
    tables = []
    for score in SCORES:
        rows = []
        for label in dict.fromkeys(c for _, c, key in cells if key == score):
            own = [cells[name, label, score] for name in names]
            values = [_cell(row, "value", "") for row in own]
            differences = map(difference_of, own[1:])
            rows.append([label.replace("lesion_mean", "lesion mean"), *values, *differences])
        header = ["", *names, *(f"{name} minus {names[0]}" for name in names[1:])]
        tables.append(Table(f"{score} in %, with 95% intervals over {over}", header, rows))
    paper = [
        [score, *(percent(cells[name, "paper", score]["value"]) for name in names)]
        for score in PAPER_SCORES
        if (names[0], "paper", score) in cells
    ]
    title = "The paper's scores in %, with one label a pixel"
    return [*tables, Table(title, ["", *names], paper)] if paper else tables


def write_comparison(out: Path, comparison: Comparison) -> None:
    tables = comparison_tables(comparison)
    write_csv(comparison.rows, out / "comparison.csv")
    write_texts(out / "comparison", tables, comparison.cautions)
    values = {"title": "Comparison", "tables": tables, "cautions": comparison.cautions}
    write_page(out / "comparison.html", "comparison.html", **values)


def difference_of(row: dict[str, Any]) -> str:
    return _cell(row, "difference", "difference_")


def _cell(row: dict[str, Any], key: str, prefix: str) -> str:
    interval = row[f"{prefix}low"], row[f"{prefix}high"]
    return with_interval(row[key], None if None in interval else interval, "+" if prefix else "")
