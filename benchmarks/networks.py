"""Each network's training step and inference, beside the same network in PyTorch."""

import itertools
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.memory import peak_bytes
from benchmarks.sides import Case, disagreement, drjax_inference, drjax_training, torch_work
from benchmarks.timing import race

_TOLERANCE = 1e-2  # Covers a GPU's TF32 products. A wrong layer gives a difference near 1.


def rows(options: Namespace) -> Iterator[dict[str, Any]]:
    """The ratio is the faster of PyTorch's eager and compiled times over ours."""
    for network, shape in itertools.product(options.networks, options.shapes):
        case = Case(network, tuple(map(int, shape.split("x"))))
        if not (difference := disagreement(case)) < _TOLERANCE:
            raise SystemExit(f"{network}'s outputs differ from PyTorch's by {difference:.2g}.")
        for work in options.work:
            training = work == "training"
            row = {"Network": network, "Batch": shape, "Work": work}
            row |= _times(case, training, options)
            if work in options.memory:
                ours, theirs = (peak_bytes(case, training=training, peer=p) for p in (False, True))
                yield row | {"Peak GB, drjax / PyTorch": f"{ours / 1e9:.2f} / {theirs / 1e9:.2f}"}
            else:
                yield row | {"Peak GB, drjax / PyTorch": "-"}


def product_rate() -> float:
    """FLOP/s of a large matrix product, in the type that the networks use here."""
    on_cpu = jax.default_backend() == "cpu"
    x = jnp.ones((2048, 2048)) if on_cpu else jnp.ones((8192, 8192), jnp.bfloat16)
    timing = race({"product": lambda: (x @ x).block_until_ready()}, repeats=9)["product"]
    return 2 * len(x) ** 3 / timing.median


def _times(case: Case, training: bool, options: Namespace) -> dict[str, str]:
    sides = {
        "drjax": drjax_training(case) if training else drjax_inference(case),
        "eager": torch_work(case, training=training, compiled=False),
    }
    if not options.eager_only:
        sides["compiled"] = torch_work(case, training=training, compiled=True)
    # Counted as direct convolutions, so Winograd's can seem to beat the machine's rate.
    with FlopCounterMode(display=False) as counter:
        sides["eager"]()
    ours, eager, *compiled = race(sides, options.repeats, warm_ups=1).values()
    return {
        "drjax, ms": f"{1000 * ours.median:.0f}",
        "Eager, ms": f"{1000 * eager.median:.0f}",
        "Compiled, ms": f"{1000 * compiled[0].median:.0f}" if compiled else "-",
        "Ratio": f"{min(peer.median for peer in (eager, *compiled)) / ours.median:.2f}",
        "First call, s": f"{ours.first_call:.0f}",
        "GFLOP/s": f"{counter.get_total_flops() / ours.median / 1e9:.0f}",
    }
