"""Saves a model as a bundle to share, or as ONNX to deploy.

  drjax export --model=runs/finetune --out=clinic_model
  drjax export --model=runs/finetune --checkpoint=latest --out=so_far
  drjax export --model=runs/finetune --format=onnx --out=clinic.onnx

ONNX needs the `onnx` extra. Its preprocessing is specified in a JSON file beside it.
"""

import sys
from collections.abc import Sequence

from absl import flags

from drjax._io.command import Arguments, announce, model_config, run_command, set_up_process
from drjax.errors import DrjaxError

_FLAGS = flags.FlagValues()
flags.DEFINE_string(
    "model", None, "A run, a bundle or a Hugging Face name. By default LesionNet.", _FLAGS
)
flags.DEFINE_string("out", None, "A new folder for a bundle, or a file for ONNX.", _FLAGS)
flags.DEFINE_enum(
    "format", None, ("bundle", "onnx"), "bundle or onnx. By default as --out ends.", _FLAGS
)
flags.DEFINE_string(
    "checkpoint", None, "Of a run, finished or not: best, latest or a step.", _FLAGS
)
flags.DEFINE_string(
    "size", None, "ONNX's input, as HEIGHTxWIDTH. By default a whole frame.", _FLAGS
)
flags.DEFINE_string("config", None, "The experiment file, if the network is your own.", _FLAGS)


def _export(arguments: Arguments) -> None:
    if _FLAGS.out is None:
        raise DrjaxError("Give --out a folder for a bundle, or a file for ONNX.")
    size = None
    if _FLAGS.size is not None:
        height, _, width = _FLAGS.size.partition("x")
        if not (height.isdigit() and width.isdigit() and int(height) * int(width)):
            raise DrjaxError(f"--size is HEIGHTxWIDTH, as in 960x1152, not {_FLAGS.size!r}.")
        size = int(height), int(width)
    config = model_config(_FLAGS.config, arguments.overrides, adjustable=())
    set_up_process()
    from drjax.exporting import export

    options = {"format": _FLAGS.format, "checkpoint": _FLAGS.checkpoint, "size": size}
    announce(f"Saved {export(_FLAGS.model, _FLAGS.out, config=config, **options)}.")


def main(arguments: Sequence[str]) -> int:
    return run_command(__doc__, _FLAGS, _export, arguments)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
