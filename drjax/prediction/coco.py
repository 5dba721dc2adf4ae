"""Lesions as COCO JSON, whose outlines give the same masks again, pixel for pixel."""

import itertools
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from pycocotools import mask as rle

from drjax._io.files import replacing
from drjax.inference.findings import Lesion, Prediction


def write_coco(
    path: Path, photos: Iterable[tuple[str, Prediction]], classes: Sequence[str]
) -> None:
    """Writes the named photos' regions, the optic disc included, one photo at a time."""
    images, numbers = [], itertools.count(1)
    with replacing(path) as temporary, temporary.open("w", encoding="utf-8") as file:
        file.write('{"annotations": [')
        for image_id, (name, found) in enumerate(photos, 1):
            _, height, width = found.masks.shape
            images.append({"id": image_id, "file_name": name, "width": width, "height": height})
            for lesion, number in zip(found.lesions, numbers, strict=False):
                annotation = {"id": number, "image_id": image_id}
                annotation |= _annotation(lesion, found, classes)
                file.write(("\n" if number == 1 else ",\n") + json.dumps(annotation))
        categories = [{"id": number, "name": name} for number, name in enumerate(classes, 1)]
        file.write(
            f'],\n"images": {json.dumps(images)},\n"categories": {json.dumps(categories)}}}\n'
        )


def _annotation(lesion: Lesion, found: Prediction, classes: Sequence[str]) -> dict[str, Any]:
    left, top, right, bottom = lesion.box
    outline = _outline(lesion, found, classes)
    return {
        "category_id": classes.index(lesion.name) + 1,
        "bbox": [left, top, right - left, bottom - top],
        "area": lesion.area,
        "score": round(lesion.confidence, 4),
        # Tools expect this flag on run lengths, and on nothing else.
        "iscrowd": int(isinstance(outline, dict)),
        "segmentation": outline,
    }


def _outline(lesion: Lesion, found: Prediction, classes: Sequence[str]) -> Any:
    """Returns a polygon along the pixels' edges, or run lengths if the region has a hole."""
    pixels = found.pixels_of(lesion, classes)
    # At twice the size, each edge of a pixel has a row or a column of its own.
    doubled = pixels.repeat(2, 0).repeat(2, 1).view(np.uint8)
    lines, _ = cv2.findContours(doubled, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    if len(lines) == 1:
        corners = (lines[0][:, 0] + 1) // 2 + lesion.box[:2]
        is_new = (corners != np.roll(corners, 1, axis=0)).any(1)
        return [corners[is_new].ravel().tolist()]
    whole = np.zeros(found.masks.shape[1:], np.uint8, order="F")
    whole[lesion.window] = pixels
    encoded = rle.encode(whole)
    return {"size": encoded["size"], "counts": encoded["counts"].decode()}
