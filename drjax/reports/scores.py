"""The tables that show a metrics.json."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from drjax.metrics.bootstrap import FEWEST_GROUPS
from drjax.reports.stored import SCORES_VERSION
from drjax.reports.tables import Table, percent, with_interval

Metrics = Mapping[str, Any]

PAPER_SCORES = ("global_accuracy", "mean_accuracy", "mean_iou", "weighted_iou", "mean_bf")
_LESION_SCORES = ("sensitivity", "sensitivity_at_1", "sensitivity_at_10")


def subject(metrics: Metrics) -> str:
    """Says what was scored, and on which photos."""
    aids = [name for name, key in (("the CRF", "crf"), ("four flips", "tta")) if metrics.get(key)]
    photos = f"{metrics['photos']} {metrics['dataset']} photos ({metrics['split']})"
    owner = metrics.get("network", "prediction files")
    if metrics.get("cross_validated"):
        photos += ", each scored by the fold that held it out"
    return f"{owner} on {photos}" + (f" with {' and '.join(aids)}" if aids else "")


def resampled(photos: int, groups: int) -> str:
    return f"{photos} photos" if groups == photos else f"{groups} patients"


def too_few(photos: int, groups: int) -> list[str]:
    """Returns a caution, if the intervals need one."""
    caution = f"With only {resampled(photos, groups)}, the intervals are too narrow to trust."
    return [caution] if groups < FEWEST_GROUPS else []


def cautions_of(evaluations: Mapping[str, Metrics]) -> list[str]:
    """Returns what a reader should know of named evaluations of the same photos."""
    flattered = [
        f"{name} was {use} on {len(photos)} of these photos, so its scores flatter it."
        for name, metrics in evaluations.items()
        for use in ("trained", "validated")
        if (photos := metrics.get(f"{use}_on"))
    ]
    outdated = [
        f"{name} has the `bf` and `aupr11` of drjax 0.4, which favour blank masks. Redo it."
        for name, metrics in evaluations.items()
        if metrics.get("scores_version") != SCORES_VERSION
    ]
    sizes = {(each["photos"], each["intervals"]["groups"]) for each in evaluations.values()}
    return flattered + outdated + (too_few(*min(sizes)) if sizes else [])


def main_tables(metrics: Metrics) -> Iterator[Table]:
    rows = {**metrics["classes"], "lesion mean": metrics["lesion_mean"]}
    yield _table(f"Pixel scores of {subject(metrics)}, %", rows, list(metrics["lesion_mean"]))
    title = "The paper's scores, with one label a pixel, %"
    yield _table(title, {"": metrics["paper"]}, PAPER_SCORES)
    title = "Lesions found, %: by the masks, and at 1 and 10 false detections a photo"
    found = _table(title, metrics["lesion_level"], _LESION_SCORES)
    false = [row["false_per_photo"] for row in metrics["lesion_level"].values()]
    cells = [
        [*row, "-" if n is None else f"{n:.1f}"] for row, n in zip(found.rows, false, strict=True)
    ]
    yield Table(title, [*found.header, "false a photo"], cells)
    if healthy := metrics.get("lesion_free"):
        counts = f"{healthy['median_false_lesions']:g}", f"{healthy['mean_false_lesions']:.1f}"
        title = f"False lesions on each of {healthy['photos']} lesion-free photos"
        yield Table(title, ("", "median", "mean"), [("", *counts)])
    if marks := metrics.get("camera_marks"):
        places = [(f"{m['x']:.0f}", f"{m['y']:.0f}", str(m["photos"])) for m in marks]
        cells = [[f"{m['width']}x{m['height']}", *at] for m, at in zip(marks, places, strict=True)]
        yield Table("Camera marks, left out of the masks", ("size", "x", "y", "photos"), cells)
    if boxes := metrics.get("boxes"):
        scores = {**boxes["classes"], "lesion mean": boxes["lesion_mean"]}
        yield _table("Boxes, %", scores, ("ap", "iou"))


def interval_table(metrics: Metrics) -> Table:
    spread = metrics["intervals"]
    pairs = {name: (row, spread["classes"][name]) for name, row in metrics["classes"].items()}
    pairs["lesion mean"] = metrics["lesion_mean"], spread["lesion_mean"]
    keys = list(spread["lesion_mean"])
    rows = [[n, *(with_interval(s[k], i[k]) for k in keys)] for n, (s, i) in pairs.items()]
    over = resampled(metrics["photos"], spread["groups"])
    return Table(f"Scores with 95% bootstrap intervals over {over}, %", ["", *keys], rows)


def paper_tables(metrics: Metrics) -> Iterator[Table]:
    paper = metrics["paper"]
    columns = "accuracy", "precision", "iou", "bf"
    yield _table("The paper's scores by class, %. Accuracy is recall.", paper["classes"], columns)
    yield confusion_table(metrics)


def confusion_table(metrics: Metrics) -> Table:
    labels = metrics["paper"]["labels"]
    pairs = zip(labels, metrics["paper"]["confusion"], strict=True)
    rows = [[name, *(f"{count:,}" for count in counts)] for name, counts in pairs]
    return Table("Confusion matrix in pixels, with the truth in rows", ["", *labels], rows)


def _table(title: str, rows: Mapping[str, Metrics], columns: Sequence[str]) -> Table:
    cells = [[name, *(percent(row[key]) for key in columns)] for name, row in rows.items()]
    return Table(title, ["", *columns], cells)
