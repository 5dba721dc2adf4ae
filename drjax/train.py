"""Trains a network, or fine-tunes a model. The same command again resumes the run.

  drjax train --config=lesionnet_quick --data='A. Segmentation.zip'
  drjax train --config=finetune --data=clinic --config.train.steps=500

Any field of the recipe can be set as --config.FIELD=VALUE; docs/config.md lists them.
"""

import logging
import sys
from collections.abc import Sequence
from pathlib import Path

from absl import flags

from drjax._io.command import DATA_HELP, Arguments, define_host_flags, run_command, set_up_process
from drjax.errors import DrjaxError

_FLAGS = flags.FlagValues()
flags.DEFINE_string("config", None, "An experiment file, or a shipped one's name.", _FLAGS)
flags.DEFINE_multi_string("data", None, DATA_HELP, _FLAGS)
flags.DEFINE_string("workdir", None, "The run folder. By default runs/<experiment>.", _FLAGS)
flags.DEFINE_string("model", None, "A run, a bundle or a Hugging Face name to start from.", _FLAGS)
define_host_flags(_FLAGS)


def _train(arguments: Arguments) -> None:
    from drjax.recipes import load_experiment, shipped_experiments

    if _FLAGS.config is None:
        raise DrjaxError(f"Give --config a file, or one of: {', '.join(shipped_experiments())}.")
    config = load_experiment(_FLAGS.config, arguments.overrides)
    config.start_from = _FLAGS.model or config.start_from
    set_up_process(small_steps=config.data.crop is not None, hosts=_FLAGS)
    from drjax.reproduction.budgets import cpu_advice
    from drjax.training import train

    if advice := cpu_advice(_FLAGS.config, config, _FLAGS.data):
        logging.getLogger("drjax").warning(advice)
    train(config, _FLAGS.workdir or Path("runs", Path(_FLAGS.config).stem), data=_FLAGS.data)


def main(arguments: Sequence[str]) -> int:
    return run_command(__doc__, _FLAGS, _train, arguments)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
