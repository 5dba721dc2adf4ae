"""Times drjax beside its peers, after checking that both sides give the same results.

  python -m benchmarks --data='A. Segmentation.zip'
  python -m benchmarks --only networks --networks FCN --shapes 1x1024x2048 --eager-only
  python -m benchmarks --only backbones --encoders efficientnet_b0 convnext_tiny

Each ratio is the peer's time over drjax's. Both sides share the process, and so its threads and
allocator settings, except where commands are timed. On a GPU the networks run there, in bfloat16.
"""

import argparse
import importlib
import os
import sys

_TABLES = (
    "networks",
    "backbones",
    "metrics",
    "crf",
    "loop",
    "predict",
    "commands",
    "scaling",
    "many_photos",
    "flatness",
)
_NETWORKS = ("FCN", "UNet", "SegNet", "DeepLabV3Plus", "Simple", "FasterRCNN", "LesionNet")
_WORK = ("training", "inference")
_SHAPES = ("2x352x448", "8x160x160", "1x301x517", "1x1024x1024")


def parse_options(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--only", nargs="+", choices=_TABLES, default=_TABLES)
    parser.add_argument("--networks", nargs="+", choices=_NETWORKS, default=_NETWORKS)
    parser.add_argument("--encoders", nargs="+", default=(), help="for backbones; all by default")
    parser.add_argument("--shapes", nargs="+", default=_SHAPES, help="batch x height x width")
    parser.add_argument("--work", nargs="+", choices=_WORK, default=_WORK)
    parser.add_argument("--memory", nargs="*", choices=_WORK, default=_WORK, help="whose peak")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--eager-only", action="store_true", help="skip torch.compile's minutes")
    parser.add_argument(
        "--together", action="store_true", help="compile all networks at once, then time each alone"
    )
    parser.add_argument("--data", default="synthetic", help="for all tables that read photos")
    parser.add_argument(
        "--photos", type=int, default=24, help="in predict's folder, and scaling's smaller one"
    )
    return parser.parse_args(arguments)


def main(options: argparse.Namespace) -> None:
    # JAX would take most of a GPU's memory, and leave PyTorch none.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    from benchmarks.timing import describe_machine, print_table, product_rate
    from drjax.runtime import keep_compiled_programs, keep_freed_memory

    keep_freed_memory()
    keep_compiled_programs()
    print(f"{describe_machine('torch')}. A matrix product: {product_rate() / 1e9:.0f} GFLOP/s.")
    for name in options.only:
        print_table(name, importlib.import_module(f"benchmarks.{name}").rows(options))


if __name__ == "__main__":
    main(parse_options(sys.argv[1:]))
