"""A segmenter as ONNX, through jax2onnx, with what must happen before and after it."""

import json
import logging
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float, UInt8

import drjax
from drjax.classes import BACKGROUND
from drjax.data.augment import normalise
from drjax.data.framing import Size
from drjax.data.retina import FLAT_COLOUR
from drjax.data.views import padded_size
from drjax.errors import DrjaxError, missing_extra
from drjax.files import write_bytes, write_json
from drjax.inference.bundle import Bundle, Card
from drjax.ops.lowering import plain_operations
from drjax.recipes import as_json
from drjax.tasks.base import Task
from drjax.tasks.detection import Detection

_log = logging.getLogger(__name__)
_TOLERANCE = 1e-3  # Of the largest logit.


def write_onnx(bundle: Bundle, task: Task, path: Path, size: Size | None) -> Path:
    """Writes nothing unless onnxruntime agrees with JAX."""
    if isinstance(task, Detection):
        raise DrjaxError("ONNX is for the segmenters. Export the detector with --format=bundle.")
    beside = path.with_name(f"{path.name}.json")
    if path.exists():
        raise DrjaxError(f"{path} exists. Use another --out, or delete it.")
    try:
        import jax2onnx
        import onnxruntime
    except ImportError as error:
        raise missing_extra("ONNX", "onnx") from error
    size = size or _whole_frame(bundle.card)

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
    specification = _specification(bundle.card, size)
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


def _whole_frame(card: Card) -> Size:
    framing = card.preprocessing.as_framing()
    if framing.is_flat:
        return padded_size((framing.diameter,) * 2, (framing.diameter,) * 2)
    if framing.name == "full" and not framing.typical:
        raise DrjaxError("This model has no usual size of frame. Give --size=HEIGHTxWIDTH.")
    return framing.size(framing.typical.size if framing.typical else ())


def _specification(card: Card, size: Size) -> dict[str, Any]:
    framing, is_softmax = card.preprocessing.as_framing(), card.model.head == "softmax"
    if framing.is_flat:
        sigma = framing.light_sigma * framing.diameter
        before = [
            "Find the retina, a convex region, and cut the photo to its bounding box.",
            f"Resize by area, so that the retina's circle is {framing.diameter:g} pixels across.",
            "Erode the retina by a 7x7 square. Over its pixels alone, take each channel's Gaussian "
            f"average, with sigma {sigma:.1f} pixels: the light.",
            f"Inside it, a level becomes {FLAT_COLOUR} + 128 * (level - light) / max(the light's "
            "mean over the channels, 8), clipped to 0 and 255.",
            f"Fill the rest, and pad at the bottom and right, with {FLAT_COLOUR}.",
        ]
    else:
        usual = framing.typical or framing.name != "full"
        frame = (
            "to {} rows of {} pixels".format(*_whole_frame(card))
            if usual
            else f"to {framing.scale:g} times its size"
        )
        before = [
            f"Resize the whole photo by area {frame}. Its retina should be as large a part of it "
            "as in `preprocessing.typical`."
        ]
    before.append("Cut what is larger than the input into overlapping tiles, and pad the rest.")
    decide = (
        "Take the softmax. A pixel belongs to its likeliest output."
        if is_softmax
        else "Take each output's sigmoid. A pixel is marked where that is over its threshold."
    )
    fields = as_json(card)
    return {
        "drjax": drjax.__version__,
        "input": {"name": "frames", "shape": [1, *size, 3], "type": "uint8", "channels": "RGB"},
        "output": {"name": "logits", "channels": [BACKGROUND] * is_softmax + list(card.classes)},
        "before": before,
        "after": [
            "Join tiles, cut off padding, and resize the logits bilinearly to the photo's pixels.",
            decide + " Nothing outside the retina is marked." * framing.is_flat,
            "Drop the 8-connected regions whose mean probability is under their `confidences`. "
            "With `one_disc`, keep the optic disc with the highest sum of probabilities.",
        ],
        **{key: fields[key] for key in ("preprocessing", "thresholds", "confidences", "one_disc")},
    }
