"""The library form of `drjax compare`."""

import itertools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from drjax._io.output_folders import COMPARE, guarded
from drjax.classes import kind, lesion_classes, positions
from drjax.errors import DrjaxError
from drjax.metrics.bootstrap import LESION_MEAN, SCORES, PhotoRows, draw_scores, middle
from drjax.metrics.undefined import mean_scores
from drjax.reports.comparison import FALSE_LESIONS, SENSITIVITY, Comparison, write_comparison
from drjax.reports.scores import PAPER_SCORES, cautions_of
from drjax.reports.stored import Evaluation, read_results

_COLUMNS = (
    *("evaluation", "class", "score", "value", "low", "high"),
    *("difference", "difference_low", "difference_high"),
)


def compare(evaluations: Sequence[str | Path], out: str | Path | None = None) -> Comparison:
    """Returns each evaluation's scores and their differences from the first's, with intervals.

    Only the classes that all of them scored are compared, and make up the lesion mean.

    Args:
        evaluations: folders that `evaluate` wrote, of the same photos and masks.
        out: a folder for comparison.html, .md, .csv and .tex, and the curves.
    """
    folders = [Path(os.path.normpath(Path(each).expanduser().absolute())) for each in evaluations]
    if len(set(folders)) < max(len(folders), 2):
        raise DrjaxError("Give two or more different folders that drjax evaluate wrote.")
    if out is not None:
        COMPARE.check(Path(out))
    results = dict(zip(_names(folders), map(read_results, folders), strict=True))
    first_name, first = next(iter(results.items()))
    classes = [
        c for c in first.counts if all(kind(c) in map(kind, r.counts) for r in results.values())
    ]
    if not classes:
        raise DrjaxError("These evaluations have no class in common.")
    is_whole = all(len(result.counts) == len(classes) for result in results.values())

    rows, reference, curves = [], None, {}
    for name, result in results.items():
        own = [list(result.counts)[at or 0] for at in positions(classes, list(result.counts))]
        spelt = dict(zip(classes, own, strict=True))
        counts = _paired_counts(first, result, spelt, f"{first_name} and {name}")
        values = _values(result, spelt)
        draws = draw_scores(counts, first.groups, values)
        reference = reference or (draws, values)
        for label in values:
            intervals, gaps = middle(draws[label]), middle(draws[label] - reference[0][label])
            for score in SCORES:
                value, base = values[label][score], reference[1][label][score]
                cells = [name, label, score, value, *(intervals[score] or (None, None))]
                if name != first_name and value is not None and base is not None:
                    cells += [value - base, *(gaps[score] or ())]
                rows.append(_row(cells))
        curves[name] = result.metrics, spelt
        for score, label in itertools.product(
            (SENSITIVITY, FALSE_LESIONS), lesion_classes(classes)
        ):
            rows.append(
                _row([name, label, score, result.metrics["lesion_level"][spelt[label]][score]])
            )
        paper = result.metrics["paper"]
        rows += [_row([name, "paper", key, paper[key]]) for key in PAPER_SCORES if is_whole]
    cautions = cautions_of({name: result.metrics for name, result in results.items()})
    if not is_whole:
        cautions.append(f"Only the classes that all have are compared: {', '.join(classes)}.")
    comparison = Comparison(list(results), len(first.names), len(set(first.groups)), rows, cautions)
    if out is not None:
        # Imported here, since Matplotlib is slow to load and only the files need it.
        from drjax.reports.curves import write_curves

        with guarded(Path(out)):
            write_comparison(Path(out), comparison)
            write_curves(Path(out), curves, classes)
    return comparison


def _names(folders: Sequence[Path]) -> list[str]:
    names = [folder.name for folder in folders]
    if len(set(names)) == len(names):
        return names
    return [folder.relative_to(os.path.commonpath(folders)).as_posix() for folder in folders]


def _paired_counts(
    first: Evaluation, other: Evaluation, spelt: dict[str, str], both: str
) -> dict[str, PhotoRows]:
    """Returns the other's counts, in the first's order of photos and under its class names."""
    if sorted(first.digests) != sorted(other.digests):
        odd = set(first.digests) ^ set(other.digests)
        photos = zip(first.names + other.names, first.digests + other.digests, strict=True)
        example = next((name for name, digest in photos if digest in odd), "a repeated photo")
        raise DrjaxError(
            f"{both} scored different photos ({len(first.names)} and {len(other.names)}), such as "
            f"{example}. Evaluate both on the same --data and --split."
        )
    ours, theirs = (np.lexsort([each.names, each.digests]) for each in (first, other))
    counts = {name: other.counts[own][theirs[np.argsort(ours)]] for name, own in spelt.items()}
    for name, table in counts.items():
        # The true pixels, and all that were annotated.
        one, two = (np.stack([t[:, 2], t[:, 3:].sum(1)]) for t in (table, first.counts[name]))
        for index in np.flatnonzero((one != two).any(0)):
            raise DrjaxError(
                f"{both} were scored against different {name} masks of {first.names[index]}. "
                "Evaluate both on the same --data."
            )
    return counts


def _values(result: Evaluation, spelt: dict[str, str]) -> dict[str, dict[str, Any]]:
    values = {name: result.metrics["classes"][own] for name, own in spelt.items()}
    lesions = [values[name] for name in lesion_classes(list(spelt))]
    return values | {LESION_MEAN: mean_scores(lesions, SCORES)}


def _row(cells: Sequence[Any]) -> dict[str, Any]:
    return dict.fromkeys(_COLUMNS) | dict(zip(_COLUMNS, cells, strict=False))
