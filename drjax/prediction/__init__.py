"""From photos on disk to masks, overlays, tables and a report, as `drjax predict` does it."""

import contextlib
import functools
import itertools
import logging
from collections.abc import Sequence
from pathlib import Path

from drjax import hosts
from drjax._io.console import tracked
from drjax._io.files import fingerprint, remove, write_json
from drjax._io.output_folders import PREDICT, guarded
from drjax._io.threads import in_threads
from drjax.config import Config
from drjax.errors import DrjaxError
from drjax.inference.ensemble import open_models
from drjax.inference.model import Model
from drjax.inference.resolving import Models
from drjax.prediction import outputs, rows
from drjax.prediction.inputs import Input, find_photos
from drjax.prediction.job import Job
from drjax.prediction.rows import Row
from drjax.recipes import as_json
from drjax.reports.browser import write_report
from drjax.reports.tables import csv_writer, write_csv

_log = logging.getLogger(__name__)


def predict_photos(
    photos: str | Path | Sequence[str | Path],
    out: str | Path,
    *,
    model: Models = None,
    probabilities: bool = False,
    tta: bool = False,
    crf: bool | None = None,
    analyse_all: bool = False,
    config: Config | None = None,
) -> list[Row]:
    """Writes masks, overlays, tables and a report into `out`, and returns summary.csv's rows.

    A photo that can't be read or graded gets a row that says why, and stops no other.
    One whose results are already there, from the same file, model and settings, is not run again.

    Args:
        photos: files, and folders to search.
        model: as for `drjax.load`.
        probabilities: whether to write those too, as 16-bit PNG.
        tta: whether to average over four flips.
        crf: whether the dense CRF follows the network; None does as the model's recipe says.
        analyse_all: whether to count the lesions of ungradable photos too.
        config: gives a network of your own, or CRF settings.
    """
    inputs, folder = find_photos([photos] if isinstance(photos, str | Path) else photos), Path(out)
    opened = Model(open_models(model, crf=crf, tta=tta, config=config))
    job = Job(opened, folder, probabilities=probabilities, analyse_all=analyse_all)
    work = job.is_reusable and job.key, fingerprint(photo.name for photo in inputs)
    if not hosts.agree(work):
        raise DrjaxError("The processes see different photos or models. Use a shared file system.")
    with contextlib.ExitStack() as held:
        if hosts.is_main():
            held.enter_context(outputs.claim(folder, (photo.path for photo in inputs)))
        ledger = held.enter_context(guarded(folder))
        job.key = hosts.gather(job.key)[0]
        if hosts.is_main():
            job.check(inputs, ledger)
            # Until the new tables are there, the old would describe files that are being replaced.
            for name in PREDICT.files:
                remove(folder / name)
            write_json(folder / PREDICT.record, job.settings | {"key": job.key})
            trainings = [as_json(member.card.training) for member in opened.predictor.members]
            write_json(folder / outputs.TRAININGS, trainings)
        hosts.wait()
        ours, run = hosts.share(inputs), functools.partial(job, ledger=ledger)
        done = list(tracked(in_threads(run, ours, job.threads), "Predicting", len(ours)))
        summary, reused = zip(*itertools.chain(*hosts.gather(done)), strict=True)
        if any(reused):
            _log.info("Kept the results of %d photo(s) from an earlier call.", sum(reused))
        if hosts.is_main():
            _write_tables(job, inputs, summary)
        hosts.wait()
    return list(summary)


def _write_tables(job: Job, inputs: Sequence[Input], summary: Sequence[Row]) -> None:
    classes = job.model.classes
    with csv_writer(job.out / outputs.LESIONS, rows.LESION_COLUMNS) as write_lesions:
        for photo, row in zip(inputs, summary, strict=True):
            if row["status"] == rows.OK:
                write_lesions(job.outputs_of(photo).receipt()["lesions"])
    stems = [photo.stem for photo in inputs]
    write_report(job.out / outputs.REPORT, summary, stems, classes, job.settings)
    # Last, since it marks the folder as finished.
    write_csv(summary, job.out / outputs.SUMMARY, rows.summary_columns(classes))
