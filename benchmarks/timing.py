"""Times rivals side by side, and says on what."""

import importlib.metadata
import os
import platform
import re
import statistics
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax


class Timing(NamedTuple):
    first_call: float  # Compilation included.
    median: float


def race(
    sides: Mapping[str, Callable[[], Any]], repeats: int, warm_ups: int = 2
) -> dict[str, Timing]:
    """Seconds for each side. They take turns, so a noisy spell slows all of them."""
    seconds: dict[str, list[float]] = {name: [] for name in sides}
    for _ in range(warm_ups + repeats):
        for name, work in sides.items():
            # Thread pools spin for a moment after their work, which would slow the next side.
            time.sleep(0.05)
            start = time.perf_counter()
            work()
            seconds[name].append(time.perf_counter() - start)
    return {
        name: Timing(times[0], statistics.median(times[warm_ups:]))
        for name, times in seconds.items()
    }


def print_table(title: str, rows: Iterable[Mapping[str, Any]]) -> None:
    """In Markdown, a row as soon as it is measured."""
    print(f"\n## {title}\n")
    for index, row in enumerate(rows):
        if not index:
            print("|", " | ".join(row), "|\n|" + "---|" * len(row))
        print("|", " | ".join(map(str, row.values())), "|", flush=True)


def describe_machine(*peers: str) -> str:
    device, listing = jax.local_devices()[0].device_kind, Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", listing.read_text()) if listing.exists() else None
    processor = model[1] if model else platform.processor()
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in ("jax", *peers))
    return f"{os.cpu_count()} cores of {processor}, device {device}; {versions}"
