"""An evaluation's folder, with the per-photo counts that `compare` draws from."""

import json
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from drjax.data.builders import Record
from drjax.data.groups import group_of
from drjax.errors import DrjaxError
from drjax.evaluation.scoring import Scores
from drjax.files import replacing, write_json
from drjax.metrics.bootstrap import Counts
from drjax.reports.evaluation import write_evaluation
from drjax.reports.pictures import save_picture
from drjax.reports.tables import write_csv
from drjax.results import EVALUATE

_COUNTS = "counts.npz"


class Evaluation(NamedTuple):
    metrics: dict[str, Any]
    names: list[str]
    digests: list[str]
    groups: list[int]
    counts: dict[str, Counts]  # Of the classes that are graded in any photo.


def write_results(
    out: Path, metrics: dict[str, Any], scores: Scores, records: Sequence[Record]
) -> None:
    # Until the last line, the folder is marked as ours but holds no scores.
    write_json(out / EVALUATE.record, {"lesion_mean": None})
    write_csv(scores.pixels.rows(), out / "per_image.csv")
    assert scores.example is not None
    save_picture(scores.example, out / "example.png")
    write_evaluation(out / "report.html", metrics, scores.worst)
    graded = {name: counts for name, counts in scores.pixels.counts().items() if counts.any()}
    with replacing(out / _COUNTS) as temporary:
        np.savez_compressed(
            temporary,
            names=[record.name for record in records],
            digests=[record.digest for record in records],
            groups=group_of(records),
            classes=list(graded),
            counts=list(graded.values()),
        )
    write_json(out / EVALUATE.record, metrics)


def read_results(folder: Path) -> Evaluation:
    try:
        metrics = json.loads((folder / EVALUATE.record).read_bytes())
        if metrics["lesion_mean"] is None:
            raise ValueError("it was stopped before its end")
        with np.load(folder / _COUNTS) as file:
            names, digests, groups = (file[k].tolist() for k in ("names", "digests", "groups"))
            counts = dict(zip(file["classes"].tolist(), file["counts"], strict=True))
            return Evaluation(metrics, names, digests, groups, counts)
    except (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise DrjaxError(
            f"{folder} holds no whole evaluation: {error}. Run drjax evaluate with that --out."
        ) from error
