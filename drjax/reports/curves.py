"""Several evaluations' curves, in a panel for each class, as vector files for a paper."""

import io
import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from drjax._io.files import write_bytes
from drjax.classes import lesion_classes, long_name
from drjax.reports.scores import Metrics

_PANELS_ACROSS = 4
# Names stay text that an editor can change, and the same curves give the same file.
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "",
    "pdf.fonttype": 42,
}
_WITHOUT_DATE = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}

# An evaluation's metrics, and its own spelling of each class.
Spelt = tuple[Metrics, Mapping[str, str]]
# It draws one class's curve, and a dot for the model's masks.
Draw = Callable[[Axes, Metrics, str, str], None]


def precision_recall(axes: Axes, metrics: Metrics, name: str, colour: str) -> None:
    curve, masks = metrics["precision_recall"][name], metrics["classes"][name]
    _plot(axes, curve, masks, ("recall", "precision"), colour)
    axes.set(xlabel="Recall", ylabel="Precision", xlim=(0, 1.02))


def froc(axes: Axes, metrics: Metrics, name: str, colour: str) -> None:
    found = metrics["lesion_level"][name]
    _plot(axes, found["froc"], found, ("false_per_photo", "sensitivity"), colour)
    axes.set_xscale("symlog", linthresh=1)
    axes.set(xlabel="False lesions a photo", ylabel="Lesion sensitivity", xlim=(0, 300))
    axes.set_xticks((0, 1, 10, 100), ("0", "1", "10", "100"))


def write_curves(out: Path, evaluations: Mapping[str, Spelt], classes: Sequence[str]) -> None:
    """Writes precision_recall and froc, each as PDF and SVG."""
    with matplotlib.rc_context(_STYLE):
        for draw, shown in (precision_recall, classes), (froc, lesion_classes(classes)):
            figure = _panels(draw, evaluations, shown)
            for suffix, metadata in _WITHOUT_DATE.items():
                figure.savefig(file := io.BytesIO(), format=suffix, metadata=metadata)
                write_bytes(out / f"{draw.__name__}.{suffix}", file.getvalue())


def _panels(draw: Draw, evaluations: Mapping[str, Spelt], classes: Sequence[str]) -> Figure:
    rows = max(1, math.ceil(len(classes) / _PANELS_ACROSS))
    columns = max(1, math.ceil(len(classes) / rows))
    figure = Figure((3 * columns, 2.9 * rows + 0.2 * len(evaluations)), layout="constrained")
    colours = [f"C{index}" for index in range(len(evaluations))]
    for place, name in enumerate(classes, 1):
        axes = figure.add_subplot(rows, columns, place, title=long_name(name))
        for (metrics, spelt), colour in zip(evaluations.values(), colours, strict=True):
            draw(axes, metrics, spelt[name], colour)
    lines = [Line2D([], [], color=colour, marker="o") for colour in colours]
    labels = [name.encode(errors="backslashreplace").decode() for name in evaluations]
    figure.legend(lines, labels, loc="outside lower center", ncols=columns, frameon=False)
    return figure


def _plot(axes: Axes, curve: Metrics, masks: Metrics, keys: tuple[str, str], colour: str) -> None:
    for source, form in (curve, "-"), (masks, "o"):
        axes.plot(*(np.array(source[key], float) for key in keys), form, color=colour)
    axes.set_ylim(0, 1.02)
    axes.grid(True, alpha=0.3)
