"""Applies a review to the results of `drjax predict`, and makes a data set of it.

  drjax review results review.json --photos=clinic_photos --out=reviewed

The review is the file that report.html saves, or the results' lesions.coco.json as you have edited
it in an annotation tool. The results themselves are not changed.
"""

import sys
from collections.abc import Sequence
from pathlib import Path

from absl import flags

from drjax._io.command import Arguments, announce, model_config, run_command
from drjax.errors import DrjaxError

_FLAGS = flags.FlagValues()
flags.DEFINE_string("out", None, "The folder for the corrected tables and the data set.", _FLAGS)
flags.DEFINE_multi_string("photos", None, "The photos that predict was given.", _FLAGS)


def _review(arguments: Arguments) -> None:
    if len(arguments.paths) != 2:
        raise DrjaxError("Give the folder of results, and then the review's file.")
    if _FLAGS.out is None:
        raise DrjaxError("Give --out a folder for the corrected tables.")
    model_config(None, arguments.overrides, adjustable=())
    from drjax.reviewing import DATASET, review

    results, corrections = arguments.paths
    summary = review(results, corrections, _FLAGS.out, photos=_FLAGS.photos)
    reviewed = sum(row.get("reviewed") == "yes" for row in summary)
    if _FLAGS.photos:
        advice = f"Train on them with --data={Path(_FLAGS.out, DATASET)}."
    else:
        advice = "To make a data set of them too, add --photos=FOLDER."
    announce(f"Corrected {reviewed} of {len(summary)} photo(s) in {_FLAGS.out}. {advice}")


def main(arguments: Sequence[str]) -> int:
    return run_command(__doc__, _FLAGS, _review, arguments, takes_paths=True)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
