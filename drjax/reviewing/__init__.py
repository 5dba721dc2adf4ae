"""Applies a review to `predict`'s results, as `drjax review` does it."""

import dataclasses
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import drjax
from drjax._io.console import tracked
from drjax._io.files import digest_of, read_file, remove, write_bytes, write_json
from drjax._io.output_folders import PREDICT, REVIEW, guarded
from drjax.errors import DrjaxError, noting
from drjax.inference.findings import Prediction
from drjax.inference.model import Result
from drjax.measures.camera_marks import read_marks
from drjax.prediction import outputs, rows
from drjax.prediction.coco import write_coco
from drjax.prediction.inputs import find_photos
from drjax.prediction.outputs import PhotoOutputs, mask_png
from drjax.prediction.rows import Row
from drjax.reports.tables import csv_writer, write_csv
from drjax.reviewing.corrections import read_corrections

DATASET = "dataset"


def review(
    results: str | Path,
    corrections: str | Path,
    out: str | Path,
    *,
    photos: str | Path | Sequence[str | Path] | None = None,
) -> list[Row]:
    """Writes corrected tables into `out`, and returns the rows of its summary.csv.

    Args:
        results: a folder that `predict` wrote. It is not changed.
        corrections: the file that its report saved, or its COCO file as a tool has edited it.
        photos: the photos that were given to `predict`. With them, the reviewed ones also become
            a data set in `out`.
    """
    source, folder = Path(results), Path(out)
    summary, analysed, classes = _open_results(source)
    corrected = read_corrections(Path(corrections), analysed, classes)
    if not corrected:
        raise DrjaxError(f"{corrections} holds no reviewed photo.")
    originals = {} if photos is None else _originals(photos, {n: analysed[n] for n in corrected})
    if any(
        file.resolve().is_relative_to((folder / DATASET).resolve()) for file in originals.values()
    ):
        raise DrjaxError(
            f"These photos lie in {folder / DATASET}, which is replaced. Use another --out."
        )
    marks = read_marks(source)
    REVIEW.check(folder)
    folder.mkdir(parents=True, exist_ok=True)
    with guarded(folder) as ledger:
        earlier = [file for file in (folder / DATASET).rglob("*") if file.is_file()]
        ledger.protect(earlier)
        for file in (*earlier, folder / outputs.SUMMARY):
            remove(file)
        write_json(folder / REVIEW.record, {"drjax": drjax.__version__, "photos": len(corrected)})
        manifest: list[Row] = []

        def each_photo() -> Iterator[tuple[str, Prediction]]:
            for name, files in tracked(analysed.items(), "Correcting", len(analysed)):
                result = Result.unpacked(files.receipt()["result"], classes).without(marks)
                if name in corrected:
                    found = corrected[name](result.prediction)
                    result = dataclasses.replace(result, prediction=found)
                tables = rows.tables_of(name, result)
                summary[name] = tables["row"] | {"reviewed": "yes" if name in corrected else "no"}
                write_lesions(tables["lesions"])
                if name in originals:
                    manifest.append(_add_photo(folder / DATASET, files, originals[name], result))
                yield name, result.prediction

        with csv_writer(folder / outputs.LESIONS, rows.LESION_COLUMNS) as write_lesions:
            write_coco(folder / outputs.COCO, each_photo(), classes)
        if manifest:
            write_csv(manifest, folder / DATASET / "manifest.csv")
        columns = [*rows.summary_columns(classes), "reviewed"]
        write_csv(list(summary.values()), folder / outputs.SUMMARY, columns)
    return list(summary.values())


def _open_results(folder: Path) -> tuple[dict[str, Row], dict[str, PhotoOutputs], tuple[str, ...]]:
    """Returns the last call's rows and its analysed photos' files, by name, and its classes."""
    if not (PREDICT.is_at(folder) and (folder / outputs.SUMMARY).is_file()):
        raise DrjaxError(f"{folder} holds no finished results of drjax predict.")
    classes = tuple(json.loads(read_file(folder / PREDICT.record))["classes"])
    summary, analysed = {}, {}
    for stem, row in json.loads(read_file(folder / outputs.LISTING)):
        summary[row["file"]] = row
        if row["status"] == rows.OK:
            files = analysed[row["file"]] = PhotoOutputs(folder, stem, classes)
            if "result" not in files.receipt():
                raise DrjaxError(f"{files.receipt_file} is missing. Run drjax predict again.")
    return summary, analysed, classes


def _originals(
    photos: str | Path | Sequence[str | Path], wanted: Mapping[str, PhotoOutputs]
) -> dict[str, Path]:
    """Finds the photos by their content, so they may have been moved or renamed."""
    by_digest = {}
    for photo in find_photos([photos] if isinstance(photos, str | Path) else photos):
        with noting([]):
            by_digest[digest_of(read_file(photo.path))] = photo.path
    digests = {name: files.receipt()["digest"] for name, files in wanted.items()}
    if missing := [name for name, digest in digests.items() if digest not in by_digest]:
        raise DrjaxError(
            f"--photos lacks {len(missing)} of the reviewed photos, such as {missing[0]}. Give the "
            "files that drjax predict was given."
        )
    return {name: by_digest[digest] for name, digest in digests.items()}


def _add_photo(dataset: Path, files: PhotoOutputs, original: Path, result: Result) -> Row:
    """Copies a photo into the data set with its masks, and returns its row of the manifest."""
    row = {"photo": f"images/{files.stem}{original.suffix}"}
    write_bytes(dataset / row["photo"], read_file(original))
    for name, mask in result.masks.items():
        row[name] = f"masks/{name}/{files.stem}.png"
        write_bytes(dataset / row[name], mask_png(mask))
    return row
