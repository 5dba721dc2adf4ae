"""An evaluation as one offline page, with its curves and confusion matrix."""

import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from drjax.reports import scores, write_page
from drjax.reports.pictures import OUTCOME_COLOURS
from drjax.reports.scores import Metrics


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


def plots(metrics: Metrics) -> dict[str, bytes]:
    """Draws the curves and the confusion matrix as PNG, and returns them by caption."""
    drawings = {
        "Precision and recall of pixels. Dots mark the model's masks.": _precision_recall,
        "FROC: lesions found against false detections. Dots mark the model's masks.": _froc,
        "Confusion matrix: where each true label's pixels went, %.": _confusion,
    }
    pictures = {}
    for caption, draw in drawings.items():
        draw((figure := Figure((4.6, 4), 150, layout="constrained")).subplots(), metrics)
        pictures[caption] = _as_png(figure)
    return pictures


def bars(values: Mapping[str, float], label: str) -> bytes:
    figure = Figure((6.4, 0.8 + 0.3 * len(values)), 150, layout="constrained")
    axes = figure.subplots()
    axes.bar_label(axes.barh(list(values), list(values.values())), fmt="%.1f", padding=3)
    axes.set_xlabel(label)
    axes.margins(x=0.1)
    axes.invert_yaxis()
    return _as_png(figure)


def _as_png(figure: Figure) -> bytes:
    figure.savefig(file := io.BytesIO(), format="png", metadata={"Software": None})
    return file.getvalue()


def _precision_recall(axes: Axes, metrics: Metrics) -> None:
    for name, curve in metrics["precision_recall"].items():
        _curve(axes, metrics, name, (curve, metrics["classes"][name]), "recall", "precision")
    axes.set(xlabel="Recall", ylabel="Precision", xlim=(0, 1.02))


def _froc(axes: Axes, metrics: Metrics) -> None:
    for name, found in metrics["lesion_level"].items():
        _curve(axes, metrics, name, (found["froc"], found), "false_per_photo", "sensitivity")
    axes.set_xscale("symlog", linthresh=1)
    axes.set(xlabel="False detections a photo", ylabel="Sensitivity", xlim=(0, 300))
    axes.set_xticks((0, 1, 10, 100), ("0", "1", "10", "100"))


def _curve(
    axes: Axes, metrics: Metrics, name: str, sources: tuple[Metrics, Metrics], x: str, y: str
) -> None:
    """Draws a class's curve from the first of `sources`, and its masks' dot from the second."""
    axes.set_ylim(0, 1.02)
    axes.grid(True, alpha=0.3)
    if metrics["classes"][name]["ap"] is None:
        return
    colour = f"C{list(metrics['classes']).index(name)}"
    line, dot = (np.array([source[x], source[y]], float) for source in sources)
    axes.plot(*line, color=colour, label=name)
    axes.plot(*dot, "o", color=colour)
    axes.legend(loc="best", fontsize="small")


def _confusion(axes: Axes, metrics: Metrics) -> None:
    labels, counts = metrics["paper"]["labels"], np.array(metrics["paper"]["confusion"])
    shares = 100 * counts / np.maximum(counts.sum(1, keepdims=True), 1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=100)
    axes.set_xticks(range(len(labels)), labels, rotation=35, ha="right")
    axes.set_yticks(range(len(labels)), labels)
    axes.set(xlabel="Predicted", ylabel="True")
    for (row, column), share in np.ndenumerate(shares):
        if counts[row].any():
            colour = "white" if share > 55 else "black"
            axes.text(column, row, f"{share:.1f}", color=colour, ha="center", va="center", size=8)
