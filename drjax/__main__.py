"""Finds diabetic-retinopathy lesions in fundus photos.

  drjax predict    Finds lesions in photos, and writes masks, tables and a report.
  drjax train      Trains a network, or resumes its run.
  drjax evaluate   Scores a model, or any tool's predictions.

Try `drjax predict --sample --out=results`, `drjax train --config=demo` or `drjax COMMAND --help`.
Research software, not a medical device.
"""

import sys

from drjax import evaluate, predict, train
from drjax.errors import unknown

_COMMANDS = {"predict": predict.main, "train": train.main, "evaluate": evaluate.main}


def main() -> int:
    name, *arguments = sys.argv[1:] or ["--help"]
    if name in ("-h", "--help"):
        print(__doc__)
        return 0
    if name not in _COMMANDS:
        print(f"Error: {unknown('command', name, _COMMANDS)}", file=sys.stderr)
        return 1
    return _COMMANDS[name](arguments)


if __name__ == "__main__":
    sys.exit(main())
