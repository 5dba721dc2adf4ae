"""Checks a data set, summarises it, draws a contact sheet, and builds its cache.

  drjax prepare --data=clinic --out=checked
  drjax prepare --data=clinic/manifest.csv --config.data.scale=1.5

It lists all problems at once, and then exits with 1. docs/own_data.md has the layouts.
"""

import sys
from collections.abc import Sequence
from pathlib import Path

from absl import flags

from drjax._io.command import DATA_HELP, Arguments, announce, run_command, set_up_process
from drjax.errors import DrjaxError

_FLAGS = flags.FlagValues()
flags.DEFINE_multi_string("data", None, DATA_HELP, _FLAGS)
flags.DEFINE_string("out", "prepared", "The folder for the results. By default prepared.", _FLAGS)
flags.DEFINE_string("config", "finetune", "The recipe to prepare for. By default finetune.", _FLAGS)


def _prepare(arguments: Arguments) -> None:
    from drjax.recipes import load_experiment

    config = load_experiment(_FLAGS.config, arguments.overrides)
    set_up_process()
    from drjax.preparation import prepare
    from drjax.reports.survey import survey_tables

    survey = prepare(_FLAGS.data, config=config, out=_FLAGS.out)
    announce(*survey_tables(survey))
    if survey["contact_sheets"]:
        announce(f"Check that the outlines fit: {Path(_FLAGS.out, survey['contact_sheets'][0])}")
    if problems := survey["problems"]:
        raise DrjaxError("\n- ".join([f"The data set has {len(problems)} problem(s):", *problems]))
    announce("No problems.")


def main(arguments: Sequence[str]) -> int:
    return run_command(__doc__, _FLAGS, _prepare, arguments)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
