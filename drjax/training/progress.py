"""Tells the user how far a run is, and how long it has left."""

import logging
import time

from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

from drjax.console import console
from drjax.training.memory import SCALE_DOWN

_log = logging.getLogger(__name__)
_LONG_RUN_SECONDS = 3600
_SECONDS_BETWEEN_LINES = 30


class RunProgress:
    """A bar on a terminal, and a line now and then in a file."""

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
        self._bar.start()

    def forecast(self, seconds_per_step: float) -> None:
        if self._has_forecast:
            return
        self._has_forecast = True
        seconds = seconds_per_step * (self._steps - self._first_step)
        _log.info(
            "At %.2f s a step, this will take about %s, plus validation.",
            *(seconds_per_step, _duration(seconds)),
        )
        if seconds > _LONG_RUN_SECONDS:
            _log.info("To scale it down, lower --config.train.steps, or %s.", SCALE_DOWN)

    def update(self, step: int, loss: float) -> None:
        description = f"Step {step}/{self._steps}, loss {loss:.4f}"
        self._bar.update(self._task, completed=step, description=description)
        now = time.monotonic()
        if not console.is_terminal and now - self._last_line > _SECONDS_BETWEEN_LINES:
            self._last_line = now
            left = (now - self._started) / (step - self._first_step) * (self._steps - step)
            _log.info("%s, %s left", description, _duration(left))

    def close(self) -> None:
        if console.is_terminal:
            self._bar.stop()


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.0f} h"
