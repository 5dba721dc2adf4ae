"""A run's log.jsonl and TensorBoard events, and the clock's time at each logged step."""

import json
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
from flax.traverse_util import flatten_dict

from drjax.errors import DrjaxError
from drjax.files import write_bytes

# Times are kept apart, so that the log of a resumed run is that of an unbroken one.
LOG, TIMES, EVENTS = "log.jsonl", "times.jsonl", "tensorboard"


class RunLog:
    """Appends after `resumed_step`. Later entries came from steps that will run again."""

    def __init__(self, folder: Path, resumed_step: int) -> None:
        self._folder = folder
        for path in (folder / LOG, folder / TIMES):
            kept = (_line(entry) for entry in _entries(path) if entry["step"] <= resumed_step)
            write_bytes(path, "".join(kept).encode())
        self._events = _tensorboard().SummaryWriter(
            str(folder / EVENTS), purge_step=resumed_step + 1
        )

    def write(self, step: int, values: dict[str, Any]) -> None:
        for name, content in ((LOG, values), (TIMES, {"time": time.time()})):
            with (self._folder / name).open("a") as file:
                file.write(_line({"step": step, **content}))
        for name, value in flatten_dict(values, sep="/").items():
            if value is not None:
                self._events.add_scalar(name, value, step)

    def close(self) -> None:
        self._events.close()


def seconds_a_step(folder: Path) -> float | None:
    """The median between logged steps, which passes over pauses, validation and checkpoints."""
    times = np.array([(entry["step"], entry["time"]) for entry in _entries(folder / TIMES)])
    if len(times) < 2:
        return None
    steps, seconds = np.diff(times, axis=0).T
    return float(np.median(seconds / steps))


def _tensorboard() -> Any:
    """It would load an installed PyTorch for one type alias, which takes longer than JAX does."""
    is_hidden = sys.modules.setdefault("torch", None) is None  # type: ignore[arg-type]
    try:
        import tensorboardX
    finally:
        if is_hidden:
            del sys.modules["torch"]
    return tensorboardX


def _line(entry: dict[str, Any]) -> str:
    return json.dumps(entry) + "\n"


def _entries(path: Path) -> list[dict[str, Any]]:
    """But for a last line that a kill has cut short."""
    try:
        entries = map(json.loads, path.read_text().split("\n")[:-1] if path.exists() else [])
        return [{**entry, "step": int(entry["step"])} for entry in entries]
    except (ValueError, KeyError, TypeError) as error:
        raise DrjaxError(f"{path} is damaged ({error}). Restore or delete it.") from error
