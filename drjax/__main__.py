"""Finds diabetic-retinopathy lesions in fundus photos.

  drjax predict    Finds lesions in photos, and writes masks, tables and a report.
  drjax review     Applies your corrections, and makes a data set of them.
  drjax prepare    Checks a data set, and builds its cache.
  drjax train      Trains a network or fine-tunes a model, or resumes its run.
  drjax evaluate   Scores a model, or any tool's predictions.
  drjax compare    Sets evaluations side by side, with paired differences.
  drjax export     Saves a model as a bundle or as ONNX.
  drjax study      Runs the paper's study, and writes its tables and figures.

Try `drjax predict --sample --out=results`, `drjax train --config=demo` or `drjax COMMAND --help`.
Research software, not a medical device.
"""

import sys

from drjax import compare, evaluate, export, predict, prepare, review, study, train
from drjax.errors import unknown

_COMMANDS = {
    "predict": predict.main,
    "review": review.main,
    "prepare": prepare.main,
    "train": train.main,
    "evaluate": evaluate.main,
    "compare": compare.main,
    "export": export.main,
    "study": study.main,
}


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
