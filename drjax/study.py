"""Runs the paper's study, and writes its Tables 1 to 11 and Figures 4 to 8.

  drjax study --budget=reduced --data='A. Segmentation.zip' --out=study
  drjax study --budget=full --only=deeplab,deeplab_iou --data='A. Segmentation.zip' --out=full

The same command again resumes it. A --config.FIELD=VALUE applies to every run.
"""

import sys
from collections.abc import Sequence
from pathlib import Path

from absl import flags

from drjax._io.command import DATA_HELP, Arguments, announce, run_command, set_up_process
from drjax.errors import DrjaxError

_FLAGS = flags.FlagValues()
flags.DEFINE_string("budget", None, "full (the paper's recipes) or reduced (for a CPU).", _FLAGS)
flags.DEFINE_multi_string("data", None, DATA_HELP, _FLAGS)
flags.DEFINE_string("out", None, "The folder for the runs, their scores and the tables.", _FLAGS)
flags.DEFINE_list("only", None, "Some of the runs. Processes with others can share --out.", _FLAGS)
flags.DEFINE_string("split", "test", "test (the default), or validation to try settings.", _FLAGS)


def _study(arguments: Arguments) -> None:
    if _FLAGS.budget is None or _FLAGS.out is None:
        raise DrjaxError("Give --budget=reduced or --budget=full, and --out a folder.")
    set_up_process(small_steps=_FLAGS.budget == "reduced")
    from drjax.reproduction import study

    options = {name: getattr(_FLAGS, name) for name in ("budget", "data", "only", "split")}
    study(_FLAGS.out, overrides=arguments.overrides, **options)
    announce(f"Open {Path(_FLAGS.out, 'study.html')}.")


def main(arguments: Sequence[str]) -> int:
    return run_command(__doc__, _FLAGS, _study, arguments)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
