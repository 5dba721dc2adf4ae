"""Reads an evaluation's folder back, with the per-photo counts that `compare` draws from."""

import json
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from drjax.errors import DrjaxError
from drjax.metrics.bootstrap import Counts
from drjax.results import EVALUATE

COUNTS = "counts.npz"


class Evaluation(NamedTuple):
    metrics: dict[str, Any]
    names: list[str]
    digests: list[str]
    groups: list[int]
    counts: dict[str, Counts]  # Of the classes that are graded in any photo.


def read_results(folder: Path) -> Evaluation:
    try:
        metrics = json.loads((folder / EVALUATE.record).read_bytes())
        if metrics["lesion_mean"] is None:
            raise ValueError("it was stopped before its end")
        with np.load(folder / COUNTS) as file:
            names, digests, groups = (file[k].tolist() for k in ("names", "digests", "groups"))
            counts = dict(zip(file["classes"].tolist(), file["counts"], strict=True))
            return Evaluation(metrics, names, digests, groups, counts)
    except (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise DrjaxError(
            f"{folder} holds no whole evaluation: {error}. Run drjax evaluate with that --out."
        ) from error
