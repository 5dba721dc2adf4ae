"""Tasks say what a batch's targets, loss terms and predictions are, so one loop trains all."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from drjax import models
from drjax.config import ModelConfig
from drjax.errors import check_options, check_switches
from drjax.models import NETWORKS
from drjax.tasks.base import Task
from drjax.tasks.detection import Detection
from drjax.tasks.segmentation import Segmentation


def task_type(network: type) -> type[Task]:
    return Detection if issubclass(network, models.FasterRCNN) else Segmentation


def network_type(model: ModelConfig) -> Any:
    if isinstance(model.network, str):
        check_options("network", [model.network], NETWORKS)
        return NETWORKS[model.network]
    return model.network


def build_task(model: ModelConfig, classes: Sequence[str], precision: str = "auto") -> Task:
    """Builds the configured network with its task. "auto" is bfloat16 on an accelerator."""
    kind = network_type(model)
    fields = {field.name: field.default for field in dataclasses.fields(kind)}
    settable = fields.keys() - {"num_classes", "dtype", "head", "name", "parent"}
    check_options(f"{kind.__name__} option", model.options, settable)
    check_switches(f"option of {kind.__name__}", model.options, fields)
    options = {name: _hashable(value) for name, value in model.options.items()}
    if "dtype" in fields:
        automatic = "float32" if jax.default_backend() == "cpu" else "bfloat16"
        options["dtype"] = jnp.dtype(automatic if precision == "auto" else precision)
    if issubclass(kind, models.Segmenter):
        options["head"] = model.head
    task = task_type(kind)
    head = task.head_named(model.head)
    return task(kind(num_classes=head.first_class + len(classes), **options), tuple(classes), head)


def scoring_task(model: ModelConfig, classes: Sequence[str]) -> Task:
    """Builds the task in float32, since bfloat16 would round thousands of pixels to one score."""
    return build_task(model, classes, "float32")


def _hashable(value: Any) -> Any:
    """Turns lists into tuples, since JSON brings a module's tuples back as lists."""
    return tuple(map(_hashable, value)) if isinstance(value, list | tuple) else value
