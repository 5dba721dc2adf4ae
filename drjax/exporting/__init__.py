"""Saves a model as a bundle or as ONNX, as `drjax export` does it."""

import dataclasses
import logging
from pathlib import Path

from drjax.config import Config
from drjax.data.images import Size
from drjax.errors import DrjaxError, check_options
from drjax.exporting.onnx_model import write_onnx
from drjax.inference.bundle import CARD, FOLDER_IN_RUN, WEIGHTS, Bundle, read_card
from drjax.inference.predictor import runnable
from drjax.inference.resolving import resolve_one
from drjax.tasks import scoring_task
from drjax.training import run_folder
from drjax.training.checkpoints import read_variables, saved_steps

_log = logging.getLogger(__name__)


def export(
    model: str | Path | None,
    out: str | Path,
    *,
    format: str | None = None,
    checkpoint: str | int | None = None,
    size: Size | None = None,
    config: Config | None = None,
) -> Path:
    """Returns the bundle's folder or the ONNX file. Neither replaces another model.

    Args:
        model: as for `drjax.load`, an unfinished run, or one of a run's checkpoint folders.
        format: "bundle" or "onnx"; by default "onnx" if `out` ends in that.
        checkpoint: "best", "latest" or a step. By default a finished run gives its bundle, and
            another its best checkpoint, or its latest if none was validated.
        size: the height and width of ONNX's input; by default those of a whole frame.
        config: gives a network of your own.
    """
    target = Path(out)
    format = format or ("onnx" if target.suffix.lower() == ".onnx" else "bundle")
    check_options("format", [format], ("bundle", "onnx"))
    bundle = _open(resolve_one(model), None if checkpoint is None else str(checkpoint))
    if format == "onnx":
        network = runnable(bundle.card.model, (config or Config()).model.network, str(model))
        task = scoring_task(network, bundle.card.classes)
        return write_onnx(bundle, task, target / "model.onnx" if target.is_dir() else target, size)
    if size is not None:
        raise DrjaxError("--size is for --format=onnx. A bundle takes photos of any size.")
    if any((target / name).exists() for name in (run_folder.RECORD, CARD, WEIGHTS)):
        raise DrjaxError(f"{target} already holds a model. Use another --out, or delete it.")
    bundle.save(target)
    return target


def _open(path: Path, checkpoint: str | None) -> Bundle:
    # A path such as RUN/checkpoints/best, with or without its step.
    for run in path.absolute().parents[1:3]:
        if (run / run_folder.RECORD).exists() and path.absolute().is_relative_to(
            run / run_folder.CHECKPOINTS
        ):
            path, checkpoint = run, path.name
            break
    finished = read_card(path / FOLDER_IN_RUN / CARD)
    steps = saved_steps(path / run_folder.CHECKPOINTS)
    is_current = finished and finished.training.steps >= steps.get("latest", 0)
    if checkpoint is None and (is_current or not steps):
        return Bundle.open(path)
    kinds = [kind for kind, step in steps.items() if checkpoint in (None, kind, str(step))]
    if not kinds:
        kept = ", ".join(f"{kind} (step {step})" for kind, step in steps.items()) or "none"
        raise DrjaxError(f"{path} has no checkpoint {checkpoint!r}. It keeps: {kept}.")
    step = steps[kinds[0]]
    card = read_card(path / run_folder.RUN_CARD) or finished
    if card is None:
        raise DrjaxError(
            f"{path} has no {run_folder.RUN_CARD}. Resume its training, which writes that."
        )
    if finished and finished.training.chosen_step == step:
        card = finished
    elif finished and finished.training.fitted_thresholds:
        _log.warning(
            "The run's thresholds were fitted to another step, so step %d lacks them.", step
        )
    _log.info("Exporting the %s checkpoint, of step %d.", kinds[0], step)
    training = dataclasses.replace(card.training, steps=max(steps.values()), chosen_step=step)
    variables = read_variables(path / run_folder.CHECKPOINTS, kinds[0], step)
    return Bundle(dataclasses.replace(card, training=training), variables)
