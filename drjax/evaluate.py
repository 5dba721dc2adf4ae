"""Scores a model, or any tool's predictions, at the photos' native size.

  drjax evaluate --model=runs/deeplab_quick --data='A. Segmentation.zip' --out=scores
  drjax evaluate --predictions=their_masks --data='A. Segmentation.zip' --out=scores

It prints the main scores, and writes metrics.json, per_image.csv and example.png.
"""

import sys
from collections.abc import Sequence

from absl import flags

from drjax.command import Overrides, model_config, run_command, set_up_process
from drjax.errors import DrjaxError

_FLAGS = flags.FlagValues()
flags.DEFINE_multi_string(
    "data", None, "IDRiD, DIARETDB1, 'synthetic', or healthy photos. Repeatable.", _FLAGS
)
flags.DEFINE_string("out", None, "The folder for the results.", _FLAGS)
flags.DEFINE_string("model", None, "A finished run or a bundle. By default LesionNet.", _FLAGS)
flags.DEFINE_string("predictions", None, "Or a folder of <stem>_<CLASS>.png files.", _FLAGS)
flags.DEFINE_string("split", "test", "test (the default), validation, train or all.", _FLAGS)
flags.DEFINE_bool("crf", None, "Or --nocrf. By default as in the model's recipe.", _FLAGS)
flags.DEFINE_bool("tta", False, "Average over four flips.", _FLAGS)
flags.DEFINE_float("min_overlap", 0, "The share of a lesion that a hit must cover.", 0, 1, _FLAGS)
flags.DEFINE_string(
    "config", None, "The experiment file, for your own network or healthy photos.", _FLAGS
)


def _evaluate(overrides: Overrides, paths: list[str]) -> None:
    from rich.console import Console

    if _FLAGS.out is None:
        raise DrjaxError("Give --out a folder for the results.")
    adjustable = "data.lesion_free.", "data.split." if _FLAGS.predictions else "crf.options."
    config = model_config(_FLAGS.config, overrides, adjustable)
    set_up_process()
    from drjax.evaluation import evaluate
    from drjax.reports.tables import score_tables

    options = {
        name: getattr(_FLAGS, name)
        for name in ("model", "predictions", "split", "crf", "tta", "min_overlap", "out")
    }
    metrics = evaluate(_FLAGS.data, config=config, **options)
    Console(markup=False).print(
        *score_tables(metrics), f"Written to {_FLAGS.out}. Research software, not a medical device."
    )


def main(arguments: Sequence[str]) -> int:
    return run_command(__doc__, _FLAGS, _evaluate, arguments)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
