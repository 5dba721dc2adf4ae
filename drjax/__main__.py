"""Finds diabetic-retinopathy lesions in fundus photos.

  drjax train      Trains a network, or resumes its run.
  drjax evaluate   Scores a model, or any tool's predictions.

Try `drjax train --config=demo`, or `drjax COMMAND --help`.
Research software, not a medical device.
"""

import sys

from drjax import evaluate, train
from drjax.errors import unknown

_COMMANDS = {"train": train.main, "evaluate": evaluate.main}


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
