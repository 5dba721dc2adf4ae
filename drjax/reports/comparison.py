"""A comparison of evaluations as HTML, Markdown, CSV and LaTeX."""

import re
import statistics
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from drjax.metrics.bootstrap import LESION_MEAN, SCORES
from drjax.reports import write_page
from drjax.reports.scores import PAPER_SCORES, resampled
from drjax.reports.tables import Table, with_interval, write_csv, write_texts

SENSITIVITY, FALSE_LESIONS = "sensitivity", "false_per_photo"
_TITLES = {
    "ap": "Average precision (%)",
    "aupr11": "Area under the 11-point precision-recall curve (%)",
    "iou": "Intersection over union (%)",
    "dice": "Dice score (%)",
    SENSITIVITY: "Lesion sensitivity (%)",
    FALSE_LESIONS: "False lesions a photo",
}
_PAPER_HEADINGS = ("Global accuracy", "Mean accuracy", "Mean IoU", "Weighted IoU", "Mean BF")
_SEED = r"(?i)[/_. -]?(?<![a-z])seed[_=-]?\d+"


class Comparison(NamedTuple):
    """`rows` are those of comparison.csv. Differences are from the first of `names`."""

    names: list[str]
    photos: int
    groups: int
    rows: list[dict[str, Any]]
    cautions: list[str]


def comparison_tables(comparison: Comparison) -> list[Table]:
    """Returns tables with the evaluations in rows: each score's, and then the paper's scores."""
    cells = {(r["evaluation"], r["class"], r["score"]): r for r in comparison.rows}
    first, *others = names = comparison.names
    over = resampled(comparison.photos, comparison.groups)
    tables, seeds = [], _seeds_by_model(names)
    for score, title in _TITLES.items():
        if not (labels := list(dict.fromkeys(label for _, label, key in cells if key == score))):
            continue
        header = ["Model", *(label.replace(LESION_MEAN, "Lesion mean") for label in labels)]
        own = {name: [cells[name, label, score] for label in labels] for name in names}
        rows = [[name, *map(_value_of, own[name])] for name in names]
        if score in SCORES:
            rows += [[f"{name} minus {first}", *map(difference_of, own[name])] for name in others]
        spread = f", with 95% intervals over {over}" if score in SCORES else ""
        tables.append(Table(title + spread, header, rows))
        if seeds:
            rows = [
                [
                    f"{model} ({len(runs)} seeds)",
                    *map(_over_seeds, *(own[run] for run in runs), strict=True),
                ]
                for model, runs in seeds.items()
            ]
            tables.append(Table(f"{title}: mean ± standard deviation over seeds", header, rows))
    if (first, "paper", PAPER_SCORES[0]) in cells:
        rows = [
            [name, *(_value_of(cells[name, "paper", s]) for s in PAPER_SCORES)] for name in names
        ]
        header = ["Model", *_PAPER_HEADINGS]
        tables.append(Table("The paper's scores, with one label a pixel (%)", header, rows))
    return tables


def _seeds_by_model(names: Sequence[str]) -> dict[str, list[str]]:
    """Groups the evaluations whose names differ only in a part such as `seed1`."""
    models = defaultdict(list)
    for name in names:
        models[re.sub(_SEED, "", name).strip("/_-. ") or "All"].append(name)
    return {model: runs for model, runs in models.items() if len(runs) > 1}


def _over_seeds(*rows: dict[str, Any]) -> str:
    if any(row["value"] is None for row in rows):
        return "-"
    values = [row["value"] * (1 if row["score"] == FALSE_LESIONS else 100) for row in rows]
    return f"{statistics.mean(values):.1f} ± {statistics.stdev(values):.1f}"


def _value_of(row: dict[str, Any]) -> str:
    if row["score"] == FALSE_LESIONS and row["value"] is not None:
        return f"{row['value']:.1f}"
    return _cell(row, "value", "")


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
