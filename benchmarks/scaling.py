"""Each command of a study, on few and on many native photos: its time and its peak memory."""

import tempfile
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from benchmarks.commands import run_module
from drjax._io.threads import in_threads
from drjax.data.sources import open_dataset

_COMMANDS = (
    "prepare --data=set --out=checked",
    "train --config=finetune --data=set --config.train.steps=20",
    "evaluate --data=set --split=all --model=runs/finetune --out=scores",
    "compare scores same --out=comparison",
    "predict set/images --out=results --analyse_all",
    "export --model=runs/finetune --out=bundle",
)


def rows(options: Namespace) -> Iterator[dict[str, Any]]:
    """With cached programs, but no cached data."""
    table: dict[str, dict[str, Any]] = {c: {"Command": f"`{c.split()[0]}`"} for c in _COMMANDS}
    for count in (options.photos, 10 * options.photos):
        with tempfile.TemporaryDirectory() as top:
            write_set(Path(top, "set"), count, options.data)
            Path(top, "same").symlink_to("scores")
            for command, row in table.items():
                usage = run_module(
                    "drjax", *command.split(), folder=Path(top), TFDS_DATA_DIR=f"{top}/tfds"
                )
                row[f"{count} photos, s"] = f"{usage.seconds:.0f}"
                row[f"{count} photos, GB"] = f"{usage.peak_bytes / 1e9:.2f}"
    yield from table.values()


def write_set(root: Path, count: int, data: str) -> None:
    """The training photos and their masks, flipped to make more of them."""
    dataset = open_dataset(data)
    records = [record for record in dataset.samples if record.split == "train"]
    for folder in ("images", "masks"):
        (root / folder).mkdir(parents=True)

    def write(number: int) -> None:
        turn, index = divmod(number, len(records))
        image, truth = records[index].read()
        photo = cv2.cvtColor(image, cv2.COLOR_RGB2BGR)
        cv2.imwrite(f"{root}/images/{number}.jpg", _flipped(photo, turn))
        for name, mask in zip(dataset.classes, truth, strict=True):
            if mask.any():
                levels = _flipped(mask.view(np.uint8) * 255, turn)
                cv2.imwrite(f"{root}/masks/{number}_{name}.png", levels)

    list(in_threads(write, range(count), threads=2))


def _flipped(image: np.ndarray, turn: int) -> np.ndarray:
    """OpenCV's codes 0, 1 and -1 flip down, across and both."""
    return cv2.flip(image, turn % 4 - 2) if turn % 4 else image
