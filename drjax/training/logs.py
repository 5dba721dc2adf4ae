"""What a run reports as it goes: its log files, TensorBoard events and progress bar."""

import json
import logging
import time
from pathlib import Path
from typing import Any

import numpy as np
from flax.traverse_util import flatten_dict
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

from drjax._io.console import console
from drjax._io.files import replacing
from drjax.errors import DrjaxError
from drjax.training.memory import SCALE_DOWN

# Times are kept apart, so that the log of a resumed run is that of an unbroken one.
LOG, TIMES, EVENTS = "log.jsonl", "times.jsonl", "tensorboard"


class RunLog:
    """Appends after `resumed_step`. Later entries came from steps that will run again."""

    def __init__(self, folder: Path, resumed_step: int) -> None:
        self._folder = folder
        for path in (folder / LOG, folder / TIMES):
            kept = (_line(entry) for entry in _entries(path) if entry["step"] <= resumed_step)
            with replacing(path, is_state=True) as staged:
                staged.write_text("".join(kept))
        # Imported here, since it loads PyTorch if that is installed.
        from tensorboardX import SummaryWriter

        self._events = SummaryWriter(str(folder / EVENTS), purge_step=resumed_step + 1)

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
    """Returns the median pace, which passes over pauses, validation and checkpoints."""
    times = np.array([(entry["step"], entry["time"]) for entry in _entries(folder / TIMES)])
    if len(times) < 2:
        return None
    steps, seconds = np.diff(times, axis=0).T
    return float(np.median(seconds / steps))


def _line(entry: dict[str, Any]) -> str:
    return json.dumps(entry) + "\n"


def _entries(path: Path) -> list[dict[str, Any]]:
    """Reads a log, without a last line that a kill has cut short."""
    try:
        entries = map(json.loads, path.read_text().split("\n")[:-1] if path.exists() else [])
        return [{**entry, "step": int(entry["step"])} for entry in entries]
    except (ValueError, KeyError, TypeError) as error:
        raise DrjaxError(f"{path} is damaged ({error}). Restore or delete it.") from error


_log = logging.getLogger(__name__)
_FORECAST_SECONDS, _LONG_STEP_SECONDS, _LONG_RUN_SECONDS = 2, 60, 3600
_SECONDS_BETWEEN_LINES = 30


class RunProgress:
    """Shows a bar on a terminal, and prints a line now and then anywhere else."""

    def __init__(self, first_step: int, steps: int) -> None:
        self._first_step, self._steps = first_step, steps
        self._bar = Progress(
            TextColumn("{task.description}"),
            BarColumn(),
            TimeRemainingColumn(),
            console=console,
            speed_estimate_period=1800,
            refresh_per_second=1,
            disable=not console.is_terminal,
        )
        self._task = self._bar.add_task("Training", total=steps, completed=first_step)
        self._started = self._last_line = time.monotonic()
        self._has_forecast = False
        self._first_done: float | None = None
        self._bar.start()

    def update(self, step: int, loss: float) -> None:
        description = f"Step {step}/{self._steps}, loss {loss:.4f}"
        self._bar.update(self._task, completed=step, description=description)
        now = time.monotonic()
        if not self._has_forecast:
            self._forecast(step, now)
        if not console.is_terminal and now - self._last_line > _SECONDS_BETWEEN_LINES:
            self._last_line = now
            left = (now - self._started) / (step - self._first_step) * (self._steps - step)
            _log.info("%s, %s left", description, _duration(left))

    def _forecast(self, step: int, now: float) -> None:
        """Says once how long the run will take, as soon as its pace is known."""
        done = step - self._first_step
        self._first_done = self._first_done or now
        # The first step also loads the program and decodes frames, so it counts only if it is long.
        if done == 1 and now - self._started > _LONG_STEP_SECONDS:
            pace = now - self._started
        elif now - self._first_done > _FORECAST_SECONDS:
            pace = (now - self._first_done) / (done - 1)
        else:
            return
        self._has_forecast = True
        seconds = pace * (self._steps - self._first_step)
        _log.info(
            "At %.2f s a step, this will take about %s, plus validation.", pace, _duration(seconds)
        )
        if seconds > _LONG_RUN_SECONDS:
            _log.info("To scale it down, lower --config.train.steps, or %s.", SCALE_DOWN)

    def close(self) -> None:
        if console.is_terminal:
            self._bar.stop()


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.0f} h"
