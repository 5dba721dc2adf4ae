"""An evaluation's per-photo counts, which `compare` draws from, and reading its folder back."""

import json
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from drjax._io.files import replacing
from drjax._io.output_folders import EVALUATE
from drjax.errors import DrjaxError
from drjax.metrics.bootstrap import PhotoRows

_COUNTS = "counts.npz"
# Raised when a score's definition changes. Evaluations of version 1 don't state it.
SCORES_VERSION = 2


class Evaluation(NamedTuple):
    metrics: dict[str, Any]
    names: list[str]
    digests: list[str]
    groups: list[int]
    counts: dict[str, PhotoRows]  # It has the classes that are annotated in any photo.


def write_counts(
    folder: Path,
    names: list[str],
    digests: list[str],
    groups: list[int],
    counts: dict[str, PhotoRows],
) -> None:
    annotated = {name: rows for name, rows in counts.items() if rows.any()}
    with replacing(folder / _COUNTS) as temporary:
        np.savez_compressed(
            temporary,
            names=names,
            digests=digests,
            groups=groups,
            classes=list(annotated),
            counts=list(annotated.values()),
        )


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
