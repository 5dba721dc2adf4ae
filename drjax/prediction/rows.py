"""The rows of summary.csv, lesions.csv and camera_marks.csv."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from drjax.inference.findings import Lesion
from drjax.inference.model import Result

Row = dict[str, Any]

OK, UNGRADABLE, NO_RETINA = "ok", "ungradable", "no_retina"
UNREADABLE, FAILED = "unreadable", "failed"
LESION_COLUMNS = (
    *("file", "class", "x", "y", "left", "top", "right", "bottom"),
    *("area_px", "area_discs", "confidence"),
)


def summary_columns(classes: Sequence[str]) -> list[str]:
    measures = [f"{name}_{kind}" for kind in ("count", "area_px", "area_discs") for name in classes]
    return ["file", "status", *measures, "width", "height", "message"]


def summary_row(file: str, result: Result) -> Row:
    height, width = result.prediction.masks.shape[1:]
    row: Row = {"file": file, "status": OK, "width": width, "height": height}
    if result.ungradable:
        row["message"] = f"Counted, though {result.ungradable}."
    for name, mask in result.masks.items():
        area = int(np.count_nonzero(mask))
        row[f"{name}_count"] = sum(lesion.name == name for lesion in result.prediction.lesions)
        row |= {f"{name}_area_px": area, f"{name}_area_discs": _in_discs(area, result.disc_area)}
    return row


def tables_of(file: str, result: Result) -> dict[str, Any]:
    """Returns a photo's `row` of the summary, and its rows of `lesions` and of `camera_marks`."""
    return {
        "row": summary_row(file, result),
        "lesions": _lesion_rows(file, result.lesions, result.disc_area),
        "camera_marks": _lesion_rows(file, result.camera_marks, result.disc_area),
    }


def _lesion_rows(file: str, lesions: Sequence[Lesion], disc_area: float | None) -> list[Row]:
    rows = []
    for name, x, y, box, area, confidence in lesions:
        sizes = area, _in_discs(area, disc_area)
        cells = file, name, round(x, 1), round(y, 1), *box, *sizes, round(confidence, 4)
        rows.append(dict(zip(LESION_COLUMNS, cells, strict=True)))
    return rows


def _in_discs(area: int, disc_area: float | None) -> float | None:
    return None if disc_area is None else round(area / disc_area, 6)
