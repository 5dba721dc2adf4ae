"""Times rivals side by side, and says on what."""

import importlib.metadata
import os
import platform
import re
import statistics
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp


def race(sides: Mapping[str, Callable[[], Any]], repeats: int) -> dict[str, float]:
    """Median seconds of sides that are warm. They take turns, so a noisy spell slows them all."""
    seconds: dict[str, list[float]] = {name: [] for name in sides}
    # Short work gets more turns, since one hiccup would move the median of a few.
    on_cpu = jax.default_backend() == "cpu"
    enough = time.perf_counter() + (5 if on_cpu else 1)
    while min(map(len, seconds.values())) < repeats or time.perf_counter() < enough:
        for name, work in sides.items():
            # Thread pools spin for a moment after their work, which would slow the next side.
            time.sleep(0.05 * on_cpu)
            start = time.perf_counter()
            work()
            seconds[name].append(time.perf_counter() - start)
    return {name: statistics.median(times) for name, times in seconds.items()}


def product_rate() -> float:
    """FLOP/s of a large matrix product, in the type that the networks use here."""
    on_cpu = jax.default_backend() == "cpu"
    side, dtype = (2048, jnp.float32) if on_cpu else (8192, jnp.bfloat16)
    x = jax.random.normal(jax.random.key(0), (side, side), dtype)
    return 2 * len(x) ** 3 / race({"product": lambda: (x @ x).block_until_ready()}, 11)["product"]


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
