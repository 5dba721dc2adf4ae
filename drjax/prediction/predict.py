"""The library form of `drjax predict`."""

import dataclasses
import functools
import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import drjax
from drjax.config import Config
from drjax.console import tracked
from drjax.data.retina import NoRetinaError
from drjax.errors import DrjaxError
from drjax.inference.model import Model, read_photo
from drjax.inference.predictor import Predictor
from drjax.prediction import outputs, rows
from drjax.prediction.inputs import Input, find_photos
from drjax.prediction.rows import Row
from drjax.reports.browser import write_report
from drjax.reports.tables import csv_writer, write_csv

_log = logging.getLogger(__name__)

# Decoding and writing release the GIL, so they overlap with another photo's turn at the network.
_THREADS = 3


def predict_photos(
    photos: str | Path | Sequence[str | Path],
    out: str | Path,
    *,
    model: str | Path | None = None,
    probabilities: bool = False,
    tta: bool = False,
    crf: bool | None = None,
    config: Config | None = None,
) -> list[Row]:
    """Writes masks, overlays, tables and a report into `out`, and returns summary.csv's rows.

    A photo that can't be read, or shows no retina, gets a row that says so, and stops no other.

    Args:
        photos: files, and folders to search.
        model: a bundle or a finished run; by default the shipped one.
        probabilities: whether to write those too, as 16-bit PNG.
        tta: whether to average over four flips.
        crf: whether the dense CRF follows the network; None does as the model's recipe says.
        config: gives a network of your own, or CRF settings.
    """
    inputs, folder = find_photos([photos] if isinstance(photos, str | Path) else photos), Path(out)
    loaded = Model(Predictor.open(model, crf=crf, tta=tta, config=config))
    settings = _settings(loaded.predictor)
    outputs.claim(folder, (photo.path for photo in inputs), settings)
    process = functools.partial(_process, loaded, folder, probabilities)
    summary = []
    # Probabilities and the heavier networks leave no memory for a third photo.
    is_light = loaded.predictor.card.preprocessing.framing == "retina" and not probabilities
    pool = ThreadPoolExecutor(_THREADS if is_light else 2)
    try:
        with csv_writer(folder / outputs.LESIONS, rows.LESION_COLUMNS) as write_lesions:
            for row, lesions in tracked(pool.map(process, inputs), "Predicting", len(inputs)):
                summary.append(row)
                write_lesions(lesions)
    finally:
        pool.shutdown(cancel_futures=True)
    stems = [photo.stem for photo in inputs]
    write_report(folder / outputs.REPORT, summary, stems, loaded.classes, settings)
    write_csv(summary, folder / outputs.SUMMARY, rows.summary_columns(loaded.classes))
    return summary


def _process(model: Model, out: Path, probabilities: bool, photo: Input) -> tuple[Row, list[Row]]:
    def failure(status: str, message: str) -> tuple[Row, list[Row]]:
        _log.warning("%s: %s", photo.name, message)
        return {"file": photo.name, "status": status, "message": message}, []

    outputs.remove_earlier(out, photo.stem, model.classes)
    try:
        pixels = read_photo(photo.path)
    except DrjaxError as error:
        return failure(rows.UNREADABLE, str(error))
    try:
        result = model(pixels)
    except NoRetinaError as error:
        return failure(rows.NO_RETINA, f"No retina was found: {error}.")
    except DrjaxError as error:
        return failure(rows.FAILED, str(error))
    outputs.write_photo(out, photo.stem, pixels, result, probabilities=probabilities)
    return rows.summary_row(photo.name, result), rows.lesion_rows(photo.name, result)


def _settings(predictor: Predictor) -> dict[str, Any]:
    card = predictor.card
    return {
        "drjax": drjax.__version__,
        "network": card.model.network,
        "trained_on": card.training.dataset,
        "step": card.training.chosen_step,
        "thresholds": card.thresholds,
        "confidences": card.confidences,
        "tta": predictor.tta,
        "crf": predictor.crf and dataclasses.asdict(predictor.crf),
    }
