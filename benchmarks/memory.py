"""The memory that a network's work takes, each side in a process of its own."""

import multiprocessing
import re
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import jax

from benchmarks.sides import Case, drjax_inference, drjax_training, torch_work
from drjax import runtime


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def peak_bytes(case: Case, *, training: bool, peer: bool) -> int:
    """Weights, momentum, and the most that a call adds to them. On a CPU this needs Linux."""
    return in_new_process(_measure, Case(case.network, case.shape), training, peer)


def _measure(case: Case, training: bool, peer: bool) -> int:
    if peer:
        work = torch_work(case, training=training, compiled=False)
    else:
        work = drjax_training(case) if training else drjax_inference(case)
    work()
    if statistics := jax.local_devices()[0].memory_stats():
        import torch

        return torch.cuda.max_memory_allocated() if peer else statistics["peak_bytes_in_use"]
    runtime.return_freed_memory()
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak, which compiling has set.
    before = _resident_peak()
    work()
    weights = sum(leaf.nbytes for leaf in jax.tree.leaves(case.variables))
    return _resident_peak() - before + weights * (1 + training)


def _resident_peak() -> int:
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
