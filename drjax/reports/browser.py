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

from drjax.classes import lesion_classes, long_name
from drjax.inference.model import Result
from drjax.reports import write_page
from drjax.reports.overlays import Bgr, Outlines, colours_of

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


def findings(outlines: Outlines, result: Result) -> bytes:
    """Returns the second, which is a script, since a page opened as a file may not fetch data."""
    paths = {
        name: "".join(f"M{' '.join(map(str, line.ravel().tolist()))}z" for line in lines)
        for name, lines in outlines.items()
    }
    content = {
        "paths": paths,
        "lesions": [[each.name, *each.box, round(each.confidence, 3)] for each in result.lesions],
        "cameraMarks": [each.box for each in result.camera_marks],
    }
    return f"showFindings({json.dumps(content, separators=(',', ':'))});\n".encode()


def write_report(
    path: Path,
    summary: Sequence[Mapping[str, Any]],
    stems: Sequence[str],
    classes: Sequence[str],
    settings: Mapping[str, Any],
    camera_marks: int = 0,
) -> None:
    links = [quote(os.fsencode(f"{FOLDER}/{stem}")) for stem in stems]
    write_page(
        path,
        "browser.html",
        photos=list(zip(summary, links, strict=True)),
        colours={name: f"rgb{colour}" for name, colour in colours_of(classes).items()},
        lesion_classes=lesion_classes(classes),
        long_names={name: long_name(name) for name in classes},
        settings=settings,
        camera_marks=camera_marks,
    )
