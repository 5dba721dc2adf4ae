"""Scores a model, or any tool's predictions, at the photos' native size.

  drjax evaluate --model=runs/deeplab_quick --data='A. Segmentation.zip' --out=scores
  drjax evaluate --predictions=their_masks --data='A. Segmentation.zip' --out=scores

It prints the main scores, and writes report.html, metrics.json and per_image.csv.
Without --model it scores the shipped LesionNet.
"""

import sys
from collections.abc import Sequence
from pathlib import Path

from absl import flags

from drjax._io.command import (
    CAMERA_MARKS_HELP,
    DATA_HELP,
    MODEL_HELP,
    Arguments,
    announce,
    define_host_flags,
    model_config,
    run_command,
    set_up_process,
)
from drjax.errors import DrjaxError

_FLAGS = flags.FlagValues()
flags.DEFINE_multi_string("data", None, DATA_HELP, _FLAGS)
flags.DEFINE_string("out", None, "The folder for the results.", _FLAGS)
flags.DEFINE_multi_string("model", None, MODEL_HELP, _FLAGS)
flags.DEFINE_string("predictions", None, "Or a folder of <stem>_<CLASS>.png files.", _FLAGS)
flags.DEFINE_string("split", "test", "test (the default), validation, train or all.", _FLAGS)
flags.DEFINE_bool("crf", None, "Or --nocrf. By default as in the model's recipe.", _FLAGS)
flags.DEFINE_bool("tta", False, "Average over four flips.", _FLAGS)
flags.DEFINE_bool("camera_marks", True, CAMERA_MARKS_HELP, _FLAGS)
flags.DEFINE_float(
    "min_overlap", 0, "The share of a lesion that a hit must cover.", flag_values=_FLAGS
)
flags.DEFINE_string(
    "config", None, "The experiment file, for your own network or healthy photos.", _FLAGS
)
define_host_flags(_FLAGS)


def _evaluate(arguments: Arguments) -> None:
    if _FLAGS.out is None:
        raise DrjaxError("Give --out a folder for the results.")
    adjustable: tuple[str, ...] = ("data.lesion_free.", "data.split.")
    if not _FLAGS.predictions:
        adjustable += ("crf.options.",)
    config = model_config(_FLAGS.config, arguments.overrides, adjustable)
    set_up_process(hosts=_FLAGS)
    from drjax.evaluation import evaluate
    from drjax.reports import NOTICE
    from drjax.reports.scores import main_tables
    from drjax.reports.tables import in_terminal

    options = {
        name: getattr(_FLAGS, name)
        for name in (
            "model",
            "predictions",
            "split",
            "crf",
            "tta",
            "camera_marks",
            "min_overlap",
            "out",
        )
    }
    fields = [name.rpartition(".")[2] for name in arguments.overrides if ".split." in name]
    options["split_settings"] = {field: getattr(config.data.split, field) for field in fields}
    metrics = evaluate(_FLAGS.data, config=config, **options)
    announce(
        *map(in_terminal, main_tables(metrics)),
        f"Open {Path(_FLAGS.out, 'report.html')}. {NOTICE}",
    )


def main(arguments: Sequence[str]) -> int:
    return run_command(__doc__, _FLAGS, _evaluate, arguments)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
