"""An offline page for browsing photos with their lesions.

The page holds only the table. Each photo's picture and outlines are files beside it, loaded when
it is chosen, so thousands of photos open as fast as one.
"""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

import cv2
import numpy as np

from drjax.classes import is_disc, lesion_classes, long_name
from drjax.inference.findings import Lesion
from drjax.inference.model import Result
from drjax.reports import write_page
from drjax.reports.overlays import Bgr, colours_of

FOLDER = "report_files"
_LONGEST_SIDE = 2400


def photo_files(out: Path, stem: str) -> tuple[Path, Path]:
    return out / FOLDER / f"{stem}.jpg", out / FOLDER / f"{stem}.js"


def picture(photo: Bgr) -> bytes:
    """Returns the first of a photo's files, which is the bare photo."""
    # Halving is several times as fast as any other resize.
    while max(photo.shape) > _LONGEST_SIDE:
        photo = cv2.resize(photo, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    return cv2.imencode(".jpg", photo, (cv2.IMWRITE_JPEG_QUALITY, 92))[1].tobytes()


def findings(result: Result) -> bytes:
    """Returns the second, which is a script, since a page opened as a file may not fetch data."""

    def described(lesion: Lesion) -> dict[str, Any]:
        pixels = result.prediction.pixels_of(lesion, result.classes).view(np.uint8)
        lines, _ = cv2.findContours(
            pixels, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE, offset=lesion.box[:2]
        )
        return {
            "id": lesion.id,
            "name": lesion.name,
            "box": lesion.box,
            "confidence": round(lesion.confidence, 3),
            "outline": "".join(f"M{' '.join(map(str, line.ravel().tolist()))}z" for line in lines),
        }

    content = {
        "lesions": list(map(described, result.lesions)),
        "discs": [described(each) for each in result.prediction.lesions if is_disc(each.name)],
        "cameraMarks": [each.box for each in result.camera_marks],
    }
    return f"showFindings({json.dumps(content, separators=(',', ':'))});\n".encode()


def write_report(
    path: Path,
    summary: Sequence[Mapping[str, Any]],
    stems: Sequence[str],
    classes: Sequence[str],
    settings: Mapping[str, Any],
    identities: Mapping[str, str],
    camera_marks: int = 0,
) -> None:
    """Writes the page. A review knows each analysed photo by its entry in `identities`."""
    links = [quote(os.fsencode(f"{FOLDER}/{stem}")) for stem in stems]
    write_page(
        path,
        "browser.html",
        photos=list(zip(summary, links, strict=True)),
        colours={name: f"rgb{colour}" for name, colour in colours_of(classes).items()},
        lesion_classes=lesion_classes(classes),
        long_names={name: long_name(name) for name in classes},
        settings=settings,
        identities=identities,
        camera_marks=camera_marks,
    )
