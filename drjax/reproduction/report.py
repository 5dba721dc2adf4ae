"""A study's tables and figures, as HTML, Markdown and LaTeX."""

import functools
import statistics
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from drjax._io.files import write_bytes
from drjax._io.output_folders import STUDY
from drjax.comparison import compare
from drjax.data.dataset import Sample
from drjax.inference.predictor import Predictor
from drjax.metrics.bootstrap import LESION_MEAN
from drjax.reports import write_page
from drjax.reports.comparison import difference_of
from drjax.reports.evaluation import bars
from drjax.reports.pictures import save_picture, segments
from drjax.reports.scores import PAPER_SCORES, Metrics, cautions_of, confusion_table
from drjax.reports.tables import Table, percent, with_interval, write_texts
from drjax.reproduction import record
from drjax.reproduction.budgets import EXPERIMENTS, FLAGSHIP, WITHOUT_CRF
from drjax.reproduction.record import Outcome

PICTURED = ("deeplab", "fcn")
_TIMED_PHOTOS = 10
# By figure: the place of its photo, and whether the segments lie on it. In IDRiD's test split these
# are the second and fifth photos, then IDRiD_60 and IDRiD_70.
_FIGURES = {5: (1, True), 6: (4, True), 7: (5, False), 8: (15, False)}


def picture_and_time(
    name: str, model: Path, classes: Sequence[str], photos: Sequence[Sample], out: Path
) -> list[float]:
    """Writes the run's row of Figures 5 to 8. Returns seconds from each decoded photo to masks."""
    predictor = Predictor.open(model)
    for number, (place, overlaid) in _FIGURES.items():
        photo = photos[place % len(photos)]
        image, truth = photo.read()
        masks = {"truth": truth, name: predictor(image).masks}
        picture = segments(photo.name, image, masks, classes, overlaid=overlaid)
        save_picture(picture, out / f"figure_{number}_{name}.jpg")
    seconds = []
    for photo in photos[:_TIMED_PHOTOS]:
        image, start = photo.read_image(), time.perf_counter()
        predictor(image)
        seconds.append(time.perf_counter() - start)
    return seconds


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


Outcomes = Mapping[str, Outcome]

_NETWORKS = ("simple", "fcn", "unet", "segnet", "deeplab", "faster_rcnn", FLAGSHIP)
_PATCHES = ("deeplab", "deeplab_patches", "fcn", "fcn_patches")
_LOSSES = ("deeplab", "deeplab_iou", "deeplab_tversky")
_SWITCHES = ("deeplab", "deeplab_augmented", WITHOUT_CRF)
_COMPARED = (LESION_MEAN, "iou"), (LESION_MEAN, "ap"), ("MA", "iou"), ("MA", "ap")
# Each is a run, and the one that it is measured against.
_PAIRS = (
    *((name, "simple") for name in ("fcn", "unet", "segnet", "deeplab")),
    *((name, "deeplab") for name in ("fcn", "unet", "segnet", "faster_rcnn")),
    *((name, "deeplab") for name in (*_LOSSES[1:], "deeplab_patches", *_SWITCHES[1:])),
    ("fcn_patches", "fcn"),
    (FLAGSHIP, "deeplab_iou"),
)


def study_tables(outcomes: Outcomes) -> list[Table]:
    def of(*names: str) -> dict[str, Metrics]:
        return {name: outcomes[name].metrics for name in names if name in outcomes}

    # The paper scores the detector by the IoU of its boxes alone.
    segmenters = {name: scores for name, scores in of(*_NETWORKS).items() if "boxes" not in scores}
    tables = [
        _overall("Table 1. The networks", of(*_NETWORKS)),
        _by_class("Table 2. Accuracy of each class", segmenters, "accuracy"),
        _iou("Table 3. IoU of each class", of(*_NETWORKS)),
        _by_class("Table 4. BF score of each class", segmenters, "bf"),
    ]
    for number, name in ((5, "deeplab"), (7, "fcn")):
        for metrics in of(name).values():
            title = f"Table {number}. Confusion matrix of {name} in pixels, with the truth in rows"
            tables.append(confusion_table(metrics)._replace(title=title))
            tables.append(_precision_recall(f"Table {number + 1}. {name}", metrics))
    tables += [
        _overall("Table 9. Resized photos against patches", of(*_PATCHES)),
        _iou("Table 10. IoU of each class, by loss", of(*_LOSSES)),
        _overall("Table 11. The losses", of(*_LOSSES)),
        _overall("Augmentation, and the CRF", of(*_SWITCHES)),
        _differences(outcomes),
        _costs(outcomes),
    ]
    return [table for table in tables if table.rows]


def _overall(title: str, runs: Mapping[str, Metrics]) -> Table:
    def row(name: str, metrics: Metrics) -> list[str]:
        if boxes := metrics.get("boxes"):
            six_way = [percent(boxes.get(key)) for key in PAPER_SCORES]
            return [f"{name} (boxes)", *six_way, percent(boxes[LESION_MEAN]["iou"]), "-"]
        spread = metrics["intervals"][LESION_MEAN]
        lesions = (with_interval(metrics[LESION_MEAN][key], spread[key]) for key in ("iou", "ap"))
        return [name, *(percent(metrics["paper"][key]) for key in PAPER_SCORES), *lesions]

    header = ["", *PAPER_SCORES, "lesion mean iou", "lesion mean ap"]
    return Table(f"{title}, %", header, [row(*run) for run in runs.items()])


def _by_class(title: str, runs: Mapping[str, Metrics], score: str) -> Table:
    labels = _labels(runs)
    rows = [
        [name, *(percent(metrics["paper"]["classes"].get(c, {}).get(score)) for c in labels)]
        for name, metrics in runs.items()
    ]
    return Table(f"{title}, %", ["", *labels], rows)


def _iou(title: str, runs: Mapping[str, Metrics]) -> Table:
    """Tabulates each mask's own IoU, which has an interval, and the background's six-way one."""

    def cell(metrics: Metrics, label: str) -> str:
        if "boxes" in metrics:
            return percent(metrics["boxes"]["classes"].get(label, {}).get("iou"))
        if label not in metrics["classes"]:
            return percent(metrics["paper"]["classes"].get(label, {}).get("iou"))
        spread = metrics["intervals"]["classes"][label]["iou"]
        return with_interval(metrics["classes"][label]["iou"], spread)

    labels = _labels(runs)
    rows = [
        [
            f"{name} (boxes)" if "boxes" in metrics else name,
            *(cell(metrics, label) for label in labels),
        ]
        for name, metrics in runs.items()
    ]
    return Table(f"{title}, each against its own mask, %", ["", *labels], rows)


def _labels(runs: Mapping[str, Metrics]) -> Sequence[str]:
    return next((metrics["paper"]["labels"] for metrics in runs.values()), ())


def _precision_recall(title: str, metrics: Metrics) -> Table:
    classes = metrics["paper"]["classes"]
    rows = [[key, *(percent(c[key]) for c in classes.values())] for key in ("precision", "recall")]
    return Table(f"{title}: precision and recall, %", ["", *classes], rows)


def _differences(outcomes: Outcomes) -> Table:
    rows = []
    for name, base in _PAIRS:
        if name in outcomes and base in outcomes:
            one, other = outcomes[name], outcomes[base]
            keys = one.costs["key"], other.costs["key"]
            rows.append([f"{name} minus {base}", *_difference(one.folder, other.folder, keys)])
    header = ["", *(" ".join(column).replace("_", " ") for column in _COMPARED)]
    return Table("Paired differences of pixel scores, in points", header, rows)


@functools.cache
def _difference(folder: Path, base: Path, keys: tuple[str, str]) -> list[str]:
    """Compares two runs, once for each pair of `keys`, since the draws take a second."""
    rows = compare([base, folder]).rows
    cells = {(row["class"], row["score"]): row for row in rows if row["evaluation"] == folder.name}
    return [difference_of(cells[column]) if column in cells else "-" for column in _COMPARED]


def _costs(outcomes: Outcomes) -> Table:
    def row(name: str, outcome: Outcome) -> list[str]:
        costs, seconds = outcome.costs, outcome.costs.get("photo_seconds")
        return [
            *(name, costs["device"], "x".join(map(str, costs["batch"])), f"{costs['steps']:,}"),
            f"{outcome.metrics['step']:,}",
            "-" if costs["minutes"] is None else f"{costs['minutes']:.1f}",
            f"{statistics.mean(seconds):.2f} ± {statistics.pstdev(seconds):.2f}"
            if seconds
            else "-",
        ]

    header = "", "device", "batch", "steps", "step scored", "minutes of steps", "seconds a photo"
    rows = [row(name, outcome) for name, outcome in outcomes.items() if "steps" in outcome.costs]
    return Table("What each run took", header, rows)
