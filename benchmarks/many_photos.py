"""`prepare` on thousands of small photos, where any cost beyond a photo's own would show."""

import tempfile
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from benchmarks.commands import run_module

_COUNTS = (3_000, 30_000)
_SIDE = 128
# The usual scale would enlarge each photo to a thousand pixels.
_COMMAND = "prepare --data=set --out=checked --config.data.scale=0.1"


def rows(options: Namespace) -> Iterator[dict[str, Any]]:
    for count in _COUNTS:
        with tempfile.TemporaryDirectory() as top:
            write_set(Path(top, "set"), count)
            usage = run_module(
                "drjax", *_COMMAND.split(), folder=Path(top), TFDS_DATA_DIR=f"{top}/tfds"
            )
        yield {
            "Photos": f"{count:,}",
            "Seconds": f"{usage.seconds:.0f}",
            "Peak GB": f"{usage.peak_bytes / 1e9:.2f}",
        }


def write_set(root: Path, count: int) -> None:
    """Writes two eyes for each patient. Each is a differently mottled disc with one lesion."""
    rng = np.random.default_rng(0)
    centre = (_SIDE // 2, _SIDE // 2)
    retina = cv2.circle(np.zeros((_SIDE, _SIDE), np.uint8), centre, _SIDE // 2 - 2, 1, -1)
    for number in range(count):
        patient, eye = divmod(number, 2)
        name = f"{patient}/{('left', 'right')[eye]}.png"
        mottle = cv2.resize(rng.uniform(0.7, 1.3, (24, 24)), (_SIDE, _SIDE))
        photo = ((retina * mottle)[..., None] * (40, 90, 170)).astype(np.uint8)
        place = rng.integers(30, _SIDE - 30, 2).tolist()
        mask = cv2.circle(np.zeros_like(retina), place, 3, 255, -1)
        for path, pixels in ((root / "images" / name, photo), (root / "masks/MA" / name, mask)):
            path.parent.mkdir(parents=True, exist_ok=True)
            cv2.imwrite(str(path), pixels)
