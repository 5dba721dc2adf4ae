"""Times rivals side by side, and says on what."""

import importlib.metadata
import os
import platform
import re
import statistics
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax


class Timing(NamedTuple):
    first_call: float  # Compilation included.
    median: float


def race(sides: Mapping[str, Callable[[], Any]], repeats: int) -> dict[str, Timing]:
    """Seconds for each side. They take turns, so a noisy spell slows all of them."""
    seconds: dict[str, list[float]] = {name: [] for name in sides}
    for _ in range(2 + repeats):
        for name, work in sides.items():
            # Thread pools spin for a moment after their work, which would slow the next side.
            time.sleep(0.05)
            start = time.perf_counter()
            work()
            seconds[name].append(time.perf_counter() - start)
    return {name: Timing(times[0], statistics.median(times[2:])) for name, times in seconds.items()}


def describe_machine(*peers: str) -> str:
    device, listing = jax.local_devices()[0].device_kind, Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", listing.read_text()) if listing.exists() else None
    processor = model[1] if model else platform.processor()
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in ("jax", *peers))
    return f"{os.cpu_count()} cores of {processor}, device {device}; {versions}"
