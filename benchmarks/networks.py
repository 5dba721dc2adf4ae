"""Times the segmenters' training step and inference beside the same networks in PyTorch.

python -m benchmarks.networks [--networks FCN DeepLabV3Plus] [--shapes 2x352x448 1x301x517]

It first checks that both sides compute the same logits from the same weights. The ratio is the
faster of PyTorch's eager and compiled times over ours. Both share the process, and so its
threads and allocator settings.
"""

import argparse
import itertools

from benchmarks.sides import Case, disagreement, drjax_inference, drjax_training, torch_work
from benchmarks.timing import describe_machine, race
from benchmarks.torch_networks import TWINS
from drjax.runtime import keep_freed_memory

_TOLERANCE = 1e-2  # Covers a GPU's TF32 products. A wrong layer gives a difference near 1.


def measure(case: Case, *, training: bool, compiled: bool, repeats: int) -> list[str]:
    sides = {
        "drjax": drjax_training(case) if training else drjax_inference(case),
        "eager": torch_work(case, training=training, compiled=False),
    }
    if compiled:
        sides["compiled"] = torch_work(case, training=training, compiled=True)
    timings = race(sides, repeats)
    ours, *peers = timings.values()
    return [
        *(f"{1000 * timing.median:.0f}" for timing in timings.values()),
        *([] if compiled else ["-"]),
        f"{min(peer.median for peer in peers) / ours.median:.2f}",
        f"{ours.first_call:.0f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--networks", nargs="+", choices=TWINS, default=list(TWINS))
    parser.add_argument("--shapes", nargs="+", default=["2x352x448"], help="batch x height x width")
    parser.add_argument("--work", nargs="+", choices=["training", "inference"])
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--eager-only", action="store_true", help="skip torch.compile's minutes")
    options = parser.parse_args()
    keep_freed_memory()
    print(describe_machine("torch"), end="\n\n")
    print(
        "| Network | Batch | Work | drjax, ms | Eager, ms | Compiled, ms | Ratio | First call, s |"
    )
    print("|---|---|---|--:|--:|--:|--:|--:|")
    for network, shape in itertools.product(options.networks, options.shapes):
        case = Case(network, tuple(map(int, shape.split("x"))))
        if not (difference := disagreement(case)) < _TOLERANCE:
            raise SystemExit(f"{network}'s logits differ from PyTorch's by {difference:.2g}.")
        for work in options.work or ["training", "inference"]:
            cells = measure(
                case,
                training=work == "training",
                compiled=not options.eager_only,
                repeats=options.repeats,
            )
            print("|", " | ".join([network, shape, work, *cells]), "|", flush=True)


if __name__ == "__main__":
    main()
