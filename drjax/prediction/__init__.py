"""From photos on disk to masks, overlays, tables and a report, as `drjax predict` does it."""

import contextlib
import dataclasses
import hashlib
import itertools
import json
import logging
import threading
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax

import drjax
from drjax import hosts
from drjax._io.console import tracked
from drjax._io.files import fingerprint, read_file
from drjax._io.threads import in_threads
from drjax.config import Config
from drjax.data.images import decode_photo, pixel_count
from drjax.data.retina import NoRetinaError
from drjax.errors import DrjaxError
from drjax.inference.ensemble import open_models
from drjax.inference.model import Model
from drjax.inference.resolving import Models
from drjax.models import NETWORKS
from drjax.prediction import outputs, rows
from drjax.prediction.inputs import Input, find_photos
from drjax.prediction.outputs import PhotoOutputs
from drjax.prediction.rows import Row
from drjax.recipes import as_json
from drjax.reports.browser import write_report
from drjax.reports.tables import csv_writer, write_csv

_log = logging.getLogger(__name__)

# Larger photos are taken one at a time.
_LARGE_PIXELS = 30e6


def predict_photos(
    photos: str | Path | Sequence[str | Path],
    out: str | Path,
    *,
    model: Models = None,
    probabilities: bool = False,
    tta: bool = False,
    crf: bool | None = None,
    config: Config | None = None,
) -> list[Row]:
    """Writes masks, overlays, tables and a report into `out`, and returns summary.csv's rows.

    A photo that can't be read, or shows no retina, gets a row that says so, and stops no other.
    One whose results are already there, from the same file, model and settings, is not run again.

    Args:
        photos: files, and folders to search.
        model: as for `drjax.load`.
        probabilities: whether to write those too, as 16-bit PNG.
        tta: whether to average over four flips.
        crf: whether the dense CRF follows the network; None does as the model's recipe says.
        config: gives a network of your own, or CRF settings.
    """
    inputs, folder = find_photos([photos] if isinstance(photos, str | Path) else photos), Path(out)
    job = _Job(Model(open_models(model, crf=crf, tta=tta, config=config)), folder, probabilities)
    work = job.is_reusable and job.key, fingerprint(photo.name for photo in inputs)
    if not hosts.agree(work):
        raise DrjaxError("The processes see different photos or models. Use a shared file system.")
    with contextlib.ExitStack() as held:
        if hosts.is_main():
            held.enter_context(outputs.claim(folder, (i.path for i in inputs), job.settings))
        hosts.wait()
        ours = hosts.share(inputs)
        done = list(tracked(in_threads(job, ours, job.threads), "Predicting", len(ours)))
        summary, reused = zip(*itertools.chain(*hosts.gather(done)), strict=True)
        if any(reused):
            _log.info("Kept the results of %d photo(s) from an earlier call.", sum(reused))
        if hosts.is_main():
            _write_tables(job, inputs, summary)
        hosts.wait()
    return list(summary)


class _Job:
    """Turns a photo into its files and its row. Several threads share it."""

    def __init__(self, model: Model, out: Path, probabilities: bool) -> None:
        self.model, self.out, self._probabilities = model, out, probabilities
        self._large = threading.Lock()
        predictor, members = model.predictor, model.predictor.members
        self.settings: dict[str, Any] = {
            "drjax": drjax.__version__,
            "network": predictor.card.model.network,
            "trained_on": predictor.card.training.dataset,
            "step": predictor.card.training.chosen_step,
            "weights_sha256": [member.card.weights_sha256 for member in members],
            "thresholds": predictor.card.thresholds,
            "confidences": predictor.card.confidences,
            "tta": predictor.tta,
            "crf": predictor.crf and dataclasses.asdict(predictor.crf),
            "probabilities": probabilities,
        }
        parts = [self.settings, jax.default_backend(), [as_json(m.card) for m in members]]
        # The code of a user's network can change while its bundle stays the same.
        self.is_reusable = all(type(m.task.network) in NETWORKS.values() for m in members)
        self.key = fingerprint([json.dumps(parts)]) if self.is_reusable else uuid.uuid4().hex
        # Probabilities leave no memory for a third photo.
        self.threads = jax.local_device_count() + 1 if probabilities else predictor.threads

    def __call__(self, photo: Input) -> tuple[Row, bool]:
        """Returns the photo's row, and whether it was reused."""
        files, status = self.outputs_of(photo), rows.UNREADABLE
        try:
            content = read_file(photo.path)
            key = fingerprint([self.key, photo.name, hashlib.sha256(content).hexdigest()])
            if row := files.reusable(key):
                return row, True
            files.remove()
            is_large = pixel_count(content) > _LARGE_PIXELS
            with self._large if is_large else contextlib.nullcontext():
                pixels, status = decode_photo(content, photo.path.name), rows.FAILED
                result = self.model(pixels)
                files.write(pixels, result, probabilities=self._probabilities)
                row = rows.summary_row(photo.name, result)
                files.finish(key, row, rows.lesion_rows(photo.name, result))
            return row, False
        except DrjaxError as error:
            files.remove()
            _log.warning("%s: %s", photo.name, error)
            status = rows.NO_RETINA if isinstance(error, NoRetinaError) else status
            return {"file": photo.name, "status": status, "message": str(error)}, False

    def outputs_of(self, photo: Input) -> PhotoOutputs:
        return PhotoOutputs(self.out, photo.stem, self.model.classes)


def _write_tables(job: _Job, inputs: Sequence[Input], summary: Sequence[Row]) -> None:
    classes = job.model.classes
    with csv_writer(job.out / outputs.LESIONS, rows.LESION_COLUMNS) as write_lesions:
        for photo, row in zip(inputs, summary, strict=True):
            write_lesions(job.outputs_of(photo).lesions() if row["status"] == rows.OK else [])
    stems = [photo.stem for photo in inputs]
    write_report(job.out / outputs.REPORT, summary, stems, classes, job.settings)
    # Last, since it marks the folder as finished.
    write_csv(summary, job.out / outputs.SUMMARY, rows.summary_columns(classes))
