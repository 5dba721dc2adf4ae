"""A segmenter as ONNX, through jax2onnx, with what must happen before and after it."""

import json
import logging
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float, UInt8

import drjax
from drjax._io.files import write_bytes, write_json
from drjax.data.augment import normalise
from drjax.data.images import Size
from drjax.errors import DrjaxError, missing_extra
from drjax.inference.bundle import Bundle, Card
from drjax.ops.lowering import plain_operations
from drjax.recipes import as_json
from drjax.tasks.base import Task
from drjax.tasks.heads import Head

_log = logging.getLogger(__name__)
_SETTINGS = (
    *("preprocessing", "thresholds", "confidences"),
    *("one_disc", "one_class", "min_area", "calibration"),
)
_TOLERANCE = 1e-3  # It is a share of the largest logit.


def write_onnx(bundle: Bundle, task: Task, path: Path, size: Size | None) -> Path:
    """Writes nothing unless onnxruntime agrees with JAX."""
    task.require_logits("ONNX")
    beside = path.with_name(f"{path.name}.json")
    if taken := [file for file in (path, beside) if file.exists()]:
        raise DrjaxError(f"{taken[0]} exists. Use another --out, or delete it.")
    try:
        import jax2onnx
        import onnxruntime
    except ImportError as error:
        raise missing_extra("ONNX", "onnx") from error
    size = size or bundle.card.preprocessing.as_framing().usual_size()

    def logits(variables: Any, frames: UInt8[Array, "1 h w 3"]) -> Float[Array, "1 h w outputs"]:
        network: Any = task.network
        return network.apply(variables, normalise(frames), train=False)

    probe = np.random.default_rng(0).integers(96, 144, (1, *size, 3), np.uint8)
    with jax.default_matmul_precision("highest"):  # A GPU's default is as coarse as the tolerance.
        expected = np.asarray(jax.jit(logits)(bundle.variables, probe))
    with plain_operations():
        model = jax2onnx.to_onnx(
            lambda frames: logits(bundle.variables, frames),
            [jax.ShapeDtypeStruct(probe.shape, probe.dtype)],
            model_name=type(task.network).__name__,
            input_names=["frames"],
            output_names=["logits"],
        )
    specification = _specification(bundle.card, task.head, size)
    model.metadata_props.add(key="drjax", value=json.dumps(specification))
    content = model.SerializeToString()
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    gap = np.abs(session.run(None, {"frames": probe})[0] - expected).max()
    if not gap <= _TOLERANCE * np.abs(expected).max():
        raise DrjaxError(f"The converted model's logits differ from JAX's by {gap:.2g}. Not saved.")
    _log.info("Under onnxruntime, the logits are within %.1g of JAX's.", gap)
    if bundle.card.crf.enabled:
        _log.warning("This model's CRF is not part of the ONNX file.")
    write_json(beside, specification)
    write_bytes(path, content)
    return path


def _specification(card: Card, head: Head, size: Size) -> dict[str, Any]:
    fields = as_json(card)
    return {
        "drjax": drjax.__version__,
        "input": {"name": "frames", "shape": [1, *size, 3], "type": "uint8", "channels": "RGB"},
        "output": {"name": "logits", "channels": head.output_names(card.classes)},
        "before": [
            *card.preprocessing.as_framing().instructions(),
            "Cut what is larger than the input into overlapping tiles, and pad the rest.",
        ],
        "after": [
            "Join tiles, cut off padding, and resize the logits bilinearly to the photo's pixels.",
            head.instruction,
            "Drop the 8-connected regions under `min_area` input pixels. With `one_class`, "
            "give what two lesion classes mark to the surer region.",
            "Drop the regions whose confidence is under their `confidences`. It is their mean "
            "probability, which `calibration` changes as drjax's docs/predict.md says. "
            "With `one_disc`, keep the optic disc with the highest sum of probabilities.",
        ],
        **{key: fields[key] for key in _SETTINGS},
    }
