"""Finds lesions in photos, and writes masks, overlays, tables and a report.

  drjax predict --sample --out=results
  drjax predict clinic_photos more/eye.jpg --out=results

Sub-folders are searched, and a second call continues. Research software, not a medical device.
"""

import sys
from collections.abc import Sequence
from pathlib import Path

from absl import flags

from drjax._io.command import (
    CAMERA_MARKS_HELP,
    MODEL_HELP,
    Arguments,
    announce,
    define_host_flags,
    model_config,
    run_command,
    set_up_process,
)
from drjax.errors import DrjaxError
from drjax.shipped import SAMPLE_PHOTO

_FLAGS = flags.FlagValues()
flags.DEFINE_string("out", None, "The folder for the results.", _FLAGS)
flags.DEFINE_bool("sample", False, "Use the photo that comes with drjax.", _FLAGS)
flags.DEFINE_multi_string("model", None, MODEL_HELP, _FLAGS)
flags.DEFINE_bool("probabilities", False, "Also write those, as 16-bit PNG.", _FLAGS)
flags.DEFINE_bool("tta", False, "Average over four flips: slower, and a little better.", _FLAGS)
flags.DEFINE_bool("crf", None, "Or --nocrf. By default as in the model's recipe.", _FLAGS)
flags.DEFINE_bool("analyse_all", False, "Count lesions in ungradable photos too.", _FLAGS)
flags.DEFINE_bool("camera_marks", True, CAMERA_MARKS_HELP, _FLAGS)
flags.DEFINE_string(
    "known_marks", None, "An earlier --out, whose camera marks to leave out.", _FLAGS
)
flags.DEFINE_multi_string("threshold", None, "Such as 0.7 for all lesions, or EX=0.7.", _FLAGS)
flags.DEFINE_integer("min_area", 0, "Drop lesions of fewer pixels.", 0, flag_values=_FLAGS)
flags.DEFINE_string("config", None, "The experiment file, if the network is your own.", _FLAGS)
define_host_flags(_FLAGS)


def _predict(arguments: Arguments) -> None:
    photos = [*arguments.paths, str(SAMPLE_PHOTO)] if _FLAGS.sample else arguments.paths
    if not photos:
        raise DrjaxError("Give photos or folders, or try --sample.")
    if _FLAGS.out is None:
        raise DrjaxError("Give --out a folder for the results.")
    config = model_config(_FLAGS.config, arguments.overrides, adjustable=("crf.options.",))
    thresholds = _thresholds(_FLAGS.threshold or ())
    set_up_process(small_steps=_FLAGS.model is None, hosts=_FLAGS)
    from drjax.prediction import outputs, predict_photos, rows
    from drjax.reports import NOTICE

    names = (
        "model",
        "probabilities",
        "tta",
        "crf",
        "analyse_all",
        "camera_marks",
        "known_marks",
        "min_area",
    )
    options = {name: getattr(_FLAGS, name) for name in names}
    options["thresholds"] = thresholds
    statuses = [
        row["status"] for row in predict_photos(photos, _FLAGS.out, config=config, **options)
    ]
    announce(
        f"Analysed {statuses.count(rows.OK)} of {len(statuses)} photo(s). "
        f"Open {Path(_FLAGS.out, outputs.REPORT)}. {NOTICE}"
    )
    faults = statuses.count(rows.UNREADABLE) + statuses.count(rows.FAILED)
    if faults:
        raise DrjaxError(f"{faults} file(s) could not be analysed. {outputs.SUMMARY} says why.")


def _thresholds(texts: Sequence[str]) -> float | dict[str, float] | None:
    parts = [part.rpartition("=") for text in texts for part in text.split(",")]
    try:
        by_class = {name.strip(): float(value) for name, _, value in parts}
    except ValueError:
        by_class = {}
    if len(by_class) < len(parts) or ("" in by_class and len(parts) > 1):
        raise DrjaxError(
            f"Can't read --threshold={','.join(texts)}. Give one number such as 0.7, or a number "
            "for each of some classes, such as EX=0.7,MA=0.4."
        )
    return by_class.get("", by_class or None)


def main(arguments: Sequence[str]) -> int:
    return run_command(__doc__, _FLAGS, _predict, arguments, takes_paths=True)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
