"""Each network's training step and inference, beside the same network in PyTorch."""

import itertools
import os
import tempfile
import time
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import psutil

from benchmarks.memory import in_new_process, peak_bytes
from benchmarks.sides import Case, Work, disagreement, drjax_inference, drjax_training, torch_work
from benchmarks.timing import race
from drjax.runtime import keep_freed_memory

_TOLERANCE = 1e-2  # Covers a GPU's TF32 products. A wrong layer gives a difference near 1.
_TOUCHED_BYTES = 4 << 30


def rows(options: Namespace) -> Iterator[dict[str, Any]]:
    """The ratio is the faster of PyTorch's eager and compiled times over ours."""
    for network, shape in itertools.product(options.networks, options.shapes):
        case = Case(network, tuple(map(int, shape.split("x"))))
        # A heap that earlier networks have fragmented keeps growing, which slows the next.
        yield from in_new_process(_measure, case, options)


def _measure(case: Case, options: Namespace) -> list[dict[str, Any]]:
    keep_freed_memory()
    # A page's first use is slow, and would fall on whichever side next grows the heap.
    np.ones(min(_TOUCHED_BYTES, psutil.virtual_memory().total // 4), np.uint8)
    with tempfile.TemporaryDirectory() as cache:
        # Empty, so first calls compile. The check and the memory's processes then reuse that.
        jax.config.update("jax_compilation_cache_dir", cache)
        os.environ["JAX_COMPILATION_CACHE_DIR"] = cache
        works = {"inference": drjax_inference, "training": drjax_training}
        ours = {name: works[name](case) for name in works if name in options.work}
        first_calls = {name: _seconds(work) for name, work in ours.items()}
        if not (difference := disagreement(case)) < _TOLERANCE:
            raise SystemExit(f"{case.network}'s outputs differ from PyTorch's by {difference:.2g}.")
        return [
            {"Network": case.network, "Batch": "x".join(map(str, case.shape)), "Work": name}
            | _times(case, work, name == "training", options)
            | {"First call, s": f"{first_calls[name]:.0f}"}
            | {"Peak GB": _peaks(case, name == "training") if name in options.memory else "-"}
            for name, work in ours.items()
        ]


def _seconds(work: Work) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def _times(case: Case, work: Work, training: bool, options: Namespace) -> dict[str, str]:
    from torch.utils.flop_counter import FlopCounterMode

    sides = {"drjax": work, "eager": torch_work(case, training=training, compiled=False)}
    # Counted as direct convolutions, so Winograd's can seem to beat the machine's rate.
    with FlopCounterMode(display=False) as counter:
        sides["eager"]()
    if not options.eager_only:
        sides["compiled"] = torch_work(case, training=training, compiled=True)
        sides["compiled"]()
    ours, eager, *compiled = race(sides, options.repeats).values()
    return {
        "drjax, ms": f"{1000 * ours:.0f}",
        "Eager, ms": f"{1000 * eager:.0f}",
        "Compiled, ms": f"{1000 * compiled[0]:.0f}" if compiled else "-",
        "Ratio": f"{min([eager, *compiled]) / ours:.2f}",
        "GFLOP/s": f"{counter.get_total_flops() / ours / 1e9:.0f}",
    }


def _peaks(case: Case, training: bool) -> str:
    """drjax's, then PyTorch's."""
    peaks = (peak_bytes(case, training=training, peer=peer) for peer in (False, True))
    return " / ".join(f"{peak / 1e9:.2f}" for peak in peaks)
