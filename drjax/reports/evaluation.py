"""An evaluation as one offline page."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from drjax.reports import scores
from drjax.reports.pages import write_page
from drjax.reports.pictures import OUTCOME_COLOURS
from drjax.reports.plots import plots


class PoorPhoto(NamedTuple):
    name: str
    dice: float | None  # The mean over its lesion classes, or None if it holds no lesion.
    missed: int
    false: int
    picture: bytes


def write_evaluation(path: Path, metrics: scores.Metrics, worst: Sequence[PoorPhoto]) -> None:
    write_page(
        path,
        "evaluation.html",
        title="Evaluation",
        subject=scores.subject(metrics),
        metrics=metrics,
        cautions=scores.too_few(metrics["photos"], metrics["intervals"]["groups"]),
        headline=scores.interval_table(metrics),
        plots=plots(metrics),
        tables=[*scores.main_tables(metrics), *scores.paper_tables(metrics)],
        worst=worst,
        outcomes=OUTCOME_COLOURS,
    )
