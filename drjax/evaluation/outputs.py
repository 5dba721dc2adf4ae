"""Writes an evaluation's folder."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from drjax.data.builders import Record
from drjax.data.groups import group_of
from drjax.evaluation.scoring import Scores
from drjax.files import replacing, write_json
from drjax.reports.evaluation import write_evaluation
from drjax.reports.pictures import save_picture
from drjax.reports.stored import COUNTS
from drjax.reports.tables import write_csv
from drjax.results import EVALUATE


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
    with replacing(out / COUNTS) as temporary:
        np.savez_compressed(
            temporary,
            names=[record.name for record in records],
            digests=[record.digest for record in records],
            groups=group_of(records),
            classes=list(graded),
            counts=list(graded.values()),
        )
    write_json(out / EVALUATE.record, metrics)
