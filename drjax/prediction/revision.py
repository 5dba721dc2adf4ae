"""The second pass of `predict`, which takes camera marks out of the results of the first."""

import base64
import logging
from collections.abc import Sequence

import numpy as np

from drjax._io.console import tracked
from drjax._io.files import digest_of, read_file
from drjax._io.threads import in_threads
from drjax.data.images import decode_photo
from drjax.errors import DrjaxError
from drjax.inference.findings import among_marks, lesions_in, spots_of
from drjax.inference.model import Result
from drjax.measures.camera_marks import CameraMark, Sighting, at_marks, find_marks
from drjax.prediction import rows
from drjax.prediction.inputs import Input
from drjax.prediction.job import Job
from drjax.prediction.outputs import PhotoOutputs
from drjax.prediction.rows import Row

_log = logging.getLogger(__name__)


def marks_of(job: Job, photos: Sequence[Input], given: Sequence[CameraMark]) -> list[CameraMark]:
    """Returns the given marks, and the others that these analysed photos show."""
    sightings = [_sighting(job.outputs_of(photo)) for photo in photos]
    sizes = {sighting.size for sighting in sightings}
    if given and sizes.isdisjoint((mark.height, mark.width) for mark in given):
        _log.warning(
            "The given camera marks are for photos of %dx%d pixels, and none has that size.",
            *(given[0].width, given[0].height),
        )

    def is_new(mark: CameraMark) -> bool:
        return not at_marks(
            np.array([[mark.x, mark.y, mark.area]]), (mark.height, mark.width), given
        )[0]

    return [*given, *filter(is_new, find_marks(sightings))]


def revise(job: Job, photos: Sequence[Input], marks: Sequence[CameraMark]) -> dict[str, Row]:
    """Makes each photo's files leave out just these marks, and returns the new rows by name."""
    outdated = [photo for photo in photos if _is_outdated(job.outputs_of(photo), marks)]
    if not outdated:
        return {}
    work = in_threads(lambda photo: _revised(job, photo, marks), outdated, job.threads)
    return {row["file"]: row for row in tracked(work, "Camera marks", len(outdated))}


def _sighting(files: PhotoOutputs) -> Sighting:
    packed = files.receipt()["result"]
    return Sighting(
        tuple(packed["shape"][1:]),
        spots_of(lesions_in(packed)),
        # It is read again when needed, so that thousands of photos take no memory.
        lambda: base64.b64decode(files.receipt()["thumbnail"]),
    )


def _is_outdated(files: PhotoOutputs, marks: Sequence[CameraMark]) -> bool:
    receipt = files.receipt()
    lesions = lesions_in(receipt["result"])
    dropped = among_marks(lesions, tuple(receipt["result"]["shape"][1:]), marks)
    return receipt["left_out"] != list(map(lesions.index, dropped))


def _revised(job: Job, photo: Input, marks: Sequence[CameraMark]) -> Row:
    files, content = job.outputs_of(photo), read_file(photo.path)
    receipt = files.receipt()
    if digest_of(content) != receipt["digest"]:
        raise DrjaxError(f"{photo.path} changed during this call. Run the same command again.")
    whole = Result.unpacked(receipt["result"], job.model.classes)
    result = whole.without(marks)
    left_out = list(map(whole.prediction.lesions.index, result.camera_marks))
    with job.turn_for(content):
        # If the process is killed here, the next call finds no list that matches, and comes back.
        files.amend(left_out=None)
        files.rewrite(decode_photo(content, photo.path.name), result)
    tables = rows.tables_of(photo.name, result)
    files.amend(left_out=left_out, **tables)
    return tables["row"]
