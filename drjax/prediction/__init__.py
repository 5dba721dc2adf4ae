"""From photos on disk to masks, overlays, tables and a report, as `drjax predict` does it."""

import contextlib
import functools
import itertools
import logging
from collections import ChainMap
from collections.abc import Mapping, Sequence
from pathlib import Path

from drjax import hosts
from drjax._io.console import tracked
from drjax._io.files import fingerprint, remove, write_json
from drjax._io.output_folders import PREDICT, guarded
from drjax._io.threads import in_threads
from drjax.classes import lesion_classes, positions
from drjax.config import Config
from drjax.errors import DrjaxError, unknown
from drjax.inference.ensemble import Ensemble, open_models
from drjax.inference.findings import Prediction
from drjax.inference.model import Model
from drjax.inference.predictor import Predictor
from drjax.inference.resolving import Models
from drjax.measures.camera_marks import FILE, CameraMark, read_marks, write_marks
from drjax.prediction import outputs, rows
from drjax.prediction.coco import write_coco
from drjax.prediction.inputs import Input, find_photos
from drjax.prediction.job import Job
from drjax.prediction.revision import marks_of, revise
from drjax.prediction.rows import Row
from drjax.recipes import as_json
from drjax.reports.browser import write_report
from drjax.reports.tables import csv_writer, write_csv
from drjax.tasks.heads import HEADS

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
    camera_marks: bool = True,
    known_marks: str | Path | None = None,
    thresholds: float | Mapping[str, float] | None = None,
    min_area: int = 0,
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
        camera_marks: whether to leave out what recurs at one place in different eyes.
        known_marks: an earlier call's folder or camera_marks.json, whose marks are left out too.
        thresholds: in place of the model's, for all classes of lesion or for the named ones.
        min_area: regions of fewer of the photo's pixels are dropped.
        config: gives a network of your own, or CRF settings.
    """
    inputs, folder = find_photos([photos] if isinstance(photos, str | Path) else photos), Path(out)
    if known_marks is not None and not camera_marks:
        raise DrjaxError("--known_marks and --nocamera_marks contradict each other. Give one.")
    given = [] if known_marks is None else read_marks(known_marks)
    opened = Model(open_models(model, crf=crf, tta=tta, config=config), min_area=min_area)
    if thresholds is not None:
        _set_thresholds(opened.predictor, thresholds)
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
            # The saved marks stay, since this call may have been given them.
            for name in (name for name in PREDICT.files if name != FILE):
                remove(folder / name)
            record = job.settings | {"camera_marks": camera_marks, "key": job.key}
            write_json(folder / PREDICT.record, record)
            trainings = [as_json(member.card.training) for member in opened.predictor.members]
            write_json(folder / outputs.TRAININGS, trainings)
        hosts.wait()
        ours, run = hosts.share(inputs), functools.partial(job, ledger=ledger)
        done = list(tracked(in_threads(run, ours, job.threads), "Predicting", len(ours)))
        summary, reused = zip(*itertools.chain(*hosts.gather(done)), strict=True)
        if any(reused):
            _log.info("Kept the results of %d photo(s) from an earlier call.", sum(reused))
        analysed = [p for p, row in zip(inputs, summary, strict=True) if row["status"] == rows.OK]
        marks = marks_of(job, analysed, given) if camera_marks else []
        hosts.wait()
        revised = ChainMap(*hosts.gather(revise(job, hosts.share(analysed), marks)))
        final = [revised.get(row["file"], row) for row in summary]
        if hosts.is_main():
            _write_tables(job, inputs, final, marks)
        hosts.wait()
    return final


def _set_thresholds(predictor: Predictor | Ensemble, given: float | Mapping[str, float]) -> None:
    card = predictor.card
    if not (HEADS[card.model.head].has_thresholds or predictor.members[0].task.has_thresholds):
        raise DrjaxError("This model marks each pixel's likeliest class, so it has no threshold.")
    if not isinstance(given, Mapping):
        given = dict.fromkeys(lesion_classes(card.classes), given)
    for (name, value), at in zip(given.items(), positions(list(given), card.classes), strict=True):
        if at is None:
            raise unknown("class", name, card.classes)
        if not 0 < value < 1:
            raise DrjaxError(f"A threshold is a probability between 0 and 1, not {value}.")
        card.thresholds[card.classes[at]] = value


def _write_tables(
    job: Job, inputs: Sequence[Input], summary: Sequence[Row], marks: Sequence[CameraMark]
) -> None:
    classes, pairs = job.model.classes, zip(inputs, summary, strict=True)
    analysed = {each.name: job.outputs_of(each) for each, row in pairs if row["status"] == rows.OK}
    with (
        csv_writer(job.out / outputs.LESIONS, rows.LESION_COLUMNS) as write_lesions,
        csv_writer(job.out / outputs.CAMERA_MARKS, rows.LESION_COLUMNS) as write_left_out,
    ):
        for files in analysed.values():
            receipt = files.receipt()
            write_lesions(receipt["lesions"])
            write_left_out(receipt["camera_marks"])
    write_marks(job.out / FILE, marks)
    if marks:
        _log.info("Left out %d camera mark(s). %s lists them.", len(marks), outputs.CAMERA_MARKS)
    stems = [photo.stem for photo in inputs]
    write_json(job.out / outputs.LISTING, list(zip(stems, summary, strict=True)))
    found = (
        (name, Prediction.unpacked(files.receipt()["result"]).without(marks, classes))
        for name, files in analysed.items()
    )
    write_coco(job.out / outputs.COCO, found, classes)
    identities = {name: files.identity() for name, files in analysed.items()}
    write_report(
        job.out / outputs.REPORT, summary, stems, classes, job.settings, identities, len(marks)
    )
    # Last, since it marks the folder as finished.
    write_csv(summary, job.out / outputs.SUMMARY, rows.summary_columns(classes))
