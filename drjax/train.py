"""Trains a network. The same command again resumes the run.

  drjax train --config=deeplab_quick --data='A. Segmentation.zip'
  drjax train --config=experiments/demo.py --config.train.steps=100

Any field of the recipe can be set as --config.FIELD=VALUE; docs/config.md lists them.
"""

import sys
from collections.abc import Sequence
from pathlib import Path

from absl import flags

from drjax.command import Overrides, run_command, set_up_process
from drjax.errors import DrjaxError

_FLAGS = flags.FlagValues()
flags.DEFINE_string("config", None, "An experiment file, or a shipped one's name.", _FLAGS)
flags.DEFINE_multi_string(
    "data", None, "IDRiD, DIARETDB1, 'synthetic', or healthy photos. Repeatable.", _FLAGS
)
flags.DEFINE_string("workdir", None, "The run folder. By default runs/<experiment>.", _FLAGS)


def _train(overrides: Overrides, paths: list[str]) -> None:
    from drjax.recipes import load_experiment, shipped_experiments

    if _FLAGS.config is None:
        raise DrjaxError(f"Give --config a file, or one of: {', '.join(shipped_experiments())}.")
    config = load_experiment(_FLAGS.config, overrides)
    set_up_process(small_steps=config.data.crop is not None)
    from drjax.training import train

    train(config, _FLAGS.workdir or Path("runs", Path(_FLAGS.config).stem), data=_FLAGS.data)


def main(arguments: Sequence[str]) -> int:
    return run_command(__doc__, _FLAGS, _train, arguments)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
