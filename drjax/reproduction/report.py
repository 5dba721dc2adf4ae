"""A study's tables and figures, as HTML, Markdown and LaTeX."""

from pathlib import Path

from drjax.files import write_bytes
from drjax.reports.pages import write_page
from drjax.reports.plots import bars
from drjax.reports.scores import cautions_of
from drjax.reports.tables import Table, write_texts
from drjax.reproduction import record
from drjax.reproduction.runs import EXPERIMENTS
from drjax.reproduction.tables import study_tables
from drjax.results import STUDY


def write_report(out: Path) -> list[Table]:
    outcomes, settings = record.outcomes(out), record.read_json(out / STUDY.record)
    tables, figures = study_tables(outcomes), out / record.FIGURES
    minutes = {
        name: each.costs["minutes"] for name, each in outcomes.items() if each.costs.get("minutes")
    }
    if minutes:
        write_bytes(figures / "figure_4.png", bars(minutes, "Minutes of training steps"))
    cautions = cautions_of({name: outcome.metrics for name, outcome in outcomes.items()})
    for name, outcome in outcomes.items():
        if changes := [f"{k}={v}" for k, v in outcome.costs.get("overrides", {}).items()]:
            cautions.append(f"{name} departs from the budget with {', '.join(changes)}.")
    if lacking := [name for name in EXPERIMENTS if name not in outcomes]:
        cautions.append(f"Not run yet: {', '.join(lacking)}.")
    subject = (
        f"The {settings['budget']} budget, scored on {len(settings['photos'])} {settings['split']} "
        "photos at their own size. Intervals are 95% bootstrap intervals over those photos."
    )
    write_texts(out / "study", tables, [subject, *cautions])
    write_page(
        out / "study.html",
        "study.html",
        title="The paper's study",
        subject=subject,
        cautions=cautions,
        tables=tables,
        figures=[path.relative_to(out) for path in sorted(figures.glob("figure_*"))],
    )
    return tables
