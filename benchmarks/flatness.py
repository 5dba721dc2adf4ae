"""Resident memory in the course of a long run, and of `predict` on a large folder."""

import itertools
import subprocess
import sys
import tempfile
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import psutil

from benchmarks.scaling import write_set

_STEPS, _PHOTOS, _PARTS = 5000, 1000, 5


def rows(options: Namespace) -> Iterator[dict[str, Any]]:
    """The peak in each fifth of the work."""
    with tempfile.TemporaryDirectory() as scratch:
        top = Path(scratch)
        log, steps = top / "runs/demo/log.jsonl", f"--config.train.steps={_STEPS}"
        train = "train", "--config=demo", steps, "--config.train.log_every=1"
        peaks = _peaks(train, top, lambda: log.exists() and log.read_text().count("\n") / _STEPS)
        yield {"Work": f"`demo`, {_STEPS:,} steps", **peaks}

        write_set(top / "set", options.photos, options.data)
        (top / "many").mkdir()
        for number, photo in zip(range(_PHOTOS), itertools.cycle(top.glob("set/images/*"))):
            (top / f"many/{number}.jpg").hardlink_to(photo)
        predict = "predict", "many", "--out=results", "--analyse_all"
        peaks = _peaks(predict, top, lambda: len(list(top.glob("results/overlays/*"))) / _PHOTOS)
        yield {"Work": f"`predict`, {_PHOTOS:,} native photos", **peaks}


def _peaks(
    arguments: tuple[str, ...], folder: Path, progress: Callable[[], float]
) -> dict[str, str]:
    process = psutil.Popen(
        [sys.executable, "-m", "drjax", *arguments], cwd=folder, stdout=subprocess.DEVNULL
    )
    peaks = [0] * _PARTS
    while process.poll() is None:
        part = min(int(progress() * _PARTS), _PARTS - 1)
        peaks[part] = max(peaks[part], process.memory_info().rss)
        time.sleep(0.25)
    if process.returncode:
        raise SystemExit(f"drjax {arguments[0]} failed.")
    return {
        f"To {100 * (i + 1) // _PARTS}%, GB": f"{peak / 1e9:.2f}" for i, peak in enumerate(peaks)
    }
