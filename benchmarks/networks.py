"""Each network's training step and inference, beside the same network in PyTorch."""

import itertools
import multiprocessing
import os
import tempfile
import time
from argparse import Namespace
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np
import psutil

from benchmarks.memory import peak_bytes
from benchmarks.sides import Case, Work, disagreement, drjax_inference, drjax_training, torch_work
from benchmarks.timing import race
from drjax.runtime import keep_freed_memory

_TOLERANCE = 1e-2  # Covers a GPU's TF32 products. A wrong layer gives a difference near 1.
_TOUCHED_BYTES = 4 << 30


def rows(options: Namespace) -> Iterator[dict[str, Any]]:
    """The ratio is the faster of PyTorch's eager and compiled times over ours."""
    pairs = itertools.product(options.networks, options.shapes)
    cases = [Case(network, tuple(map(int, shape.split("x")))) for network, shape in pairs]
    context = multiprocessing.get_context("spawn")
    # A process each, since a heap that earlier networks have fragmented slows the next.
    for group in [cases] if options.together else [[case] for case in cases]:
        with context.Manager() as manager, ProcessPoolExecutor(len(group), context) as pool:
            turns = manager.Barrier(len(group)), manager.Lock()
            results = [pool.submit(_measure, case, options, *turns) for case in group]
            # One network's failure must not lose the others' rows.
            for result in sorted(results, key=lambda each: each.exception() is not None):
                yield from result.result()


def _measure(case: Case, options: Namespace, all_warm: Any, turn: Any) -> list[dict[str, Any]]:
    keep_freed_memory()
    if jax.default_backend() == "cpu":
        # A page's first use is slow, and would fall on whichever side next grows the heap.
        np.ones(min(_TOUCHED_BYTES, psutil.virtual_memory().total // 4), np.uint8)
    with tempfile.TemporaryDirectory() as cache:
        # Empty, so first calls compile. The check and the memory's processes then reuse that.
        jax.config.update("jax_compilation_cache_dir", cache)
        os.environ["JAX_COMPILATION_CACHE_DIR"] = cache
        try:
            races = {work: _warm(case, work == "training", options) for work in options.work}
            if not (difference := disagreement(case)) < _TOLERANCE:
                raise SystemExit(f"{case.network} differs from PyTorch's by {difference:.2g}.")
        finally:
            all_warm.wait()
        with turn:
            return [
                {"Network": case.network, "Batch": "x".join(map(str, case.shape)), "Work": work}
                | _times(warm, options.repeats)
                | {"Peak GB": _peaks(case, work == "training") if work in options.memory else "-"}
                for work, warm in races.items()
            ]


class _Race(NamedTuple):
    sides: dict[str, Work]
    first_call_seconds: float
    operations: int  # As direct convolutions, so Winograd's can seem to beat the machine's rate.


def _warm(case: Case, training: bool, options: Namespace) -> _Race:
    import torch
    from torch.utils.flop_counter import FlopCounterMode

    sides = {"drjax": drjax_training(case) if training else drjax_inference(case)}
    start = time.perf_counter()
    sides["drjax"]()
    first_call_seconds = time.perf_counter() - start
    sides["eager"] = torch_work(case, training=training, compiled=False)
    with FlopCounterMode(display=False) as counter:
        sides["eager"]()
    if not options.eager_only:
        sides["compiled"] = torch_work(case, training=training, compiled=True)
        sides["compiled"]()
    torch.cuda.empty_cache()  # For the other processes.
    return _Race(sides, first_call_seconds, counter.get_total_flops())


def _times(warm: _Race, repeats: int) -> dict[str, str]:
    ours, eager, *compiled = race(warm.sides, repeats).values()
    return {
        "drjax, ms": _milliseconds(ours),
        "Eager, ms": _milliseconds(eager),
        "Compiled, ms": _milliseconds(compiled[0]) if compiled else "-",
        "Ratio": f"{min([eager, *compiled]) / ours:.2f}",
        "GFLOP/s": f"{warm.operations / ours / 1e9:.0f}",
        "First call, s": f"{warm.first_call_seconds:.0f}",
    }


def _milliseconds(seconds: float) -> str:
    return f"{1000 * seconds:.{int(seconds < 0.1)}f}"


def _peaks(case: Case, training: bool) -> str:
    """drjax's, then PyTorch's."""
    peaks = (peak_bytes(case, training=training, peer=peer) for peer in (False, True))
    return " / ".join(f"{peak / 1e9:.2f}" for peak in peaks)
