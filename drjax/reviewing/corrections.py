"""Reads corrections: the verdicts that the report saves, or a COCO file that a tool has edited."""

import dataclasses
import functools
import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, TypeAdapter
from pydantic.dataclasses import dataclass

from drjax._io.files import read_file
from drjax.classes import lesion_classes, positions
from drjax.data.datasets.custom.folders import endings_of, plain
from drjax.data.datasets.custom.polygons import Outlines, read_outlines
from drjax.errors import DrjaxError
from drjax.inference.findings import Prediction, lesions_in
from drjax.inference.postprocessing import lesions_of_masks
from drjax.prediction.outputs import PhotoOutputs
from drjax.recipes import explain

# Takes what the model found in a photo, and returns it corrected.
Correction = Callable[[Prediction], Prediction]

_REJECTED, _NEW_CLASS = "rejected", "class:"


@dataclass
class _PhotoReview:
    file: str
    identity: str
    marks: dict[str, Annotated[str, Field(pattern="^(accepted|rejected|class:.+)$")]]


@dataclass
class _Review:
    drjax_review: Literal[1]
    photos: list[_PhotoReview]


def read_corrections(
    file: Path, photos: Mapping[str, PhotoOutputs], classes: Sequence[str]
) -> dict[str, Correction]:
    """Returns a correction for each of the named photos that the file speaks of."""
    content = read_file(file)
    if outlines := [each for each in read_outlines(file) if each.is_coco]:
        return _of_outlines(outlines, photos, classes)
    try:
        review = TypeAdapter(_Review).validate_python(json.loads(content))
    except ValueError as error:
        raise DrjaxError(
            f"{file} is neither a review that report.html saved nor a COCO file: {explain(error)}"
        ) from error
    corrections: dict[str, Correction] = {}
    names = {files.identity(): name for name, files in photos.items()}
    for each in review.photos:
        if (name := names.get(each.identity)) is None:
            raise DrjaxError(
                f"{file} reviews {each.file}, but these results lack that photo, or mark it "
                "differently. Give the results whose report.html saved this review."
            )
        _check_verdicts(each, photos[name], classes, file)
        corrections[name] = functools.partial(_judged, each.marks, classes)
    return corrections


def _check_verdicts(
    review: _PhotoReview, photo: PhotoOutputs, classes: Sequence[str], file: Path
) -> None:
    known = {lesion.id for lesion in lesions_in(photo.receipt()["result"])}
    for mark, verdict in review.marks.items():
        if mark not in known:
            raise DrjaxError(f"{file} judges the mark {mark!r}, which {review.file} lacks.")
        name = verdict.removeprefix(_NEW_CLASS)
        if name != verdict and name not in lesion_classes(classes):
            raise DrjaxError(f"{file} gives a mark the class {name!r}, which the model lacks.")


def _judged(verdicts: Mapping[str, str], classes: Sequence[str], found: Prediction) -> Prediction:
    masks, lesions = np.zeros(found.masks.shape, bool), []
    for lesion in found.lesions:
        verdict = verdicts.get(lesion.id, "")
        if verdict != _REJECTED:
            name = (
                verdict.removeprefix(_NEW_CLASS) if verdict.startswith(_NEW_CLASS) else lesion.name
            )
            masks[classes.index(name)][lesion.window] |= found.pixels_of(lesion, classes)
            lesions.append(lesion._replace(name=name))
    judged = dataclasses.replace(found, masks=masks, lesions=lesions)
    # A region that changes its class may now touch another of that class.
    return judged if found.are_boxes else _with_regions(judged, classes)


def _of_outlines(
    outlines: Sequence[Outlines], photos: Mapping[str, PhotoOutputs], classes: Sequence[str]
) -> dict[str, Correction]:
    by_name = {plain(name): name for name in photos}
    corrections: dict[str, Correction] = {}
    for each in outlines:
        # A tool may have put its own folders before the name.
        endings = endings_of(PurePosixPath(each.photo.replace("\\", "/")))
        name = next((by_name[ending] for ending in endings if ending in by_name), None)
        if name is None or name in corrections:
            fault = "is not among these results" if name is None else "it lists twice"
            raise DrjaxError(f"{each.file} marks {each.photo}, which {fault}.")
        spelling = {}
        for drawn, index in zip(each.shapes, positions(list(each.shapes), classes), strict=True):
            if index is None:
                raise DrjaxError(
                    f"{each.file} marks {drawn!r}, which the model lacks. To train on new classes, "
                    "put that file beside the photos, and give their folder to --data."
                )
            spelling[drawn] = classes[index]
        corrections[name] = functools.partial(_redrawn, each, spelling, classes)
    return corrections


def _redrawn(
    outlines: Outlines, spelling: Mapping[str, str], classes: Sequence[str], found: Prediction
) -> Prediction:
    masks = np.zeros(found.masks.shape, bool)
    for name, mask in (
        outlines.layer(spelling).read((found.masks.shape[1], found.masks.shape[2])).items()
    ):
        masks[classes.index(name)] = mask
    if np.array_equal(masks, found.masks):
        return found
    return _with_regions(dataclasses.replace(found, masks=masks, are_boxes=False), classes)


def _with_regions(found: Prediction, classes: Sequence[str]) -> Prediction:
    """Lists the masks' regions. One that the model found keeps its confidence, and others get 1."""
    before = {(lesion.id, lesion.area): lesion for lesion in found.lesions}
    lesions = [
        before.get((new.id, new.area), new) for new in lesions_of_masks(found.masks, classes)
    ]
    return dataclasses.replace(found, lesions=lesions)
