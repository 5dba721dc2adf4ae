"""Tasks say what a batch's targets, loss terms and predictions are, so one loop trains all."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from drjax import models
from drjax.config import ModelConfig
from drjax.errors import check_options, check_switches
from drjax.tasks.base import Task
from drjax.tasks.detection import Detection
from drjax.tasks.segmentation import Segmentation

NETWORKS = {
    network.__name__: network
    for network in (
        models.Simple,
        models.FCN,
        models.UNet,
        models.SegNet,
        models.DeepLabV3Plus,
        models.FasterRCNN,
        models.LesionNet,
    )
}


def build_task(model: ModelConfig, classes: Sequence[str], precision: str = "auto") -> Task:
    """The configured network with its task. "auto" precision is bfloat16 on an accelerator."""
    if isinstance(model.network, str):
        check_options("network", [model.network], NETWORKS)
    kind: Any = NETWORKS[model.network] if isinstance(model.network, str) else model.network
    fields = {field.name: field.default for field in dataclasses.fields(kind)}
    settable = fields.keys() - {"num_classes", "dtype", "name", "parent"}
    check_options(f"{kind.__name__} option", model.options, settable)
    check_switches(f"option of {kind.__name__}", model.options, fields)
    options = {name: _hashable(value) for name, value in model.options.items()}
    if "dtype" in fields:
        automatic = "float32" if jax.default_backend() == "cpu" else "bfloat16"
        options["dtype"] = jnp.dtype(automatic if precision == "auto" else precision)
    detects = issubclass(kind, models.FasterRCNN)
    has_background = detects or model.head == "softmax"
    network = kind(num_classes=len(classes) + has_background, **options)
    return (Detection if detects else Segmentation)(network, tuple(classes), model.head)


def scoring_task(model: ModelConfig, classes: Sequence[str]) -> Task:
    """In float32 on every device. bfloat16 would round thousands of pixels to one score."""
    return build_task(model, classes, "float32")


def _hashable(value: Any) -> Any:
    """JSON brings a module's tuples back as lists."""
    return tuple(map(_hashable, value)) if isinstance(value, list | tuple) else value
