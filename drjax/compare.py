"""Sets evaluations of the same photos side by side, with paired bootstrap differences.

  drjax compare scores/shipped scores/tuned --out=comparison

Differences are from the first. It writes comparison.html, .md, .csv and .tex, and curves as
PDF and SVG. Folders such as tuned_seed0 and tuned_seed1 also get their mean and deviation.
"""

import sys
from collections.abc import Sequence
from pathlib import Path

from absl import flags

from drjax._io.command import Arguments, announce, model_config, run_command
from drjax.errors import DrjaxError

_FLAGS = flags.FlagValues()
flags.DEFINE_string("out", None, "The folder for the results.", _FLAGS)


def _compare(arguments: Arguments) -> None:
    if _FLAGS.out is None:
        raise DrjaxError("Give --out a folder for the results.")
    model_config(None, arguments.overrides, adjustable=())
    from drjax.comparison import compare
    from drjax.reports.comparison import comparison_tables
    from drjax.reports.tables import in_terminal

    comparison = compare(arguments.paths, _FLAGS.out)
    notes = *comparison.cautions, f"Open {Path(_FLAGS.out, 'comparison.html')}."
    announce(in_terminal(comparison_tables(comparison)[0]), "\n".join(notes))


def main(arguments: Sequence[str]) -> int:
    return run_command(__doc__, _FLAGS, _compare, arguments, takes_paths=True)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
