"""An evaluation as one offline page, with its curves and confusion matrix."""

import functools
import io
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from drjax.reports import curves, scores, write_page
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
    precision_recall = functools.partial(_each_class, curves.precision_recall, "precision_recall")
    froc = functools.partial(_each_class, curves.froc, "lesion_level")
    drawings: dict[str, Callable[[Axes, Metrics], None]] = {
        "Precision and recall of pixels. Dots mark the model's masks.": precision_recall,
        "FROC: lesions found against false detections. Dots mark the model's masks.": froc,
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


def _each_class(draw: curves.Draw, key: str, axes: Axes, metrics: Metrics) -> None:
    """Draws the curves of the classes under `key` that any photo holds."""
    names = [name for name in metrics[key] if metrics["classes"][name]["ap"] is not None]
    colours = [f"C{list(metrics['classes']).index(name)}" for name in names]
    for name, colour in zip(names, colours, strict=True):
        draw(axes, metrics, name, colour)
    if names:
        axes.legend([Line2D([], [], color=each) for each in colours], names, fontsize="small")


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
