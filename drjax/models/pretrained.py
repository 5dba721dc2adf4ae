"""Puts ImageNet weights in timm's layout into a network's variables."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import huggingface_hub
import numpy as np
import safetensors
from flax.traverse_util import flatten_dict, unflatten_dict

from drjax.errors import DrjaxError
from drjax.models.backbones.vgg import VGG

Variables = dict[str, Any]

# The top-level modules that take ImageNet weights. All others keep their initial values.
PRETRAINED_MODULES = ("backbone", "context_backbone", "layer4", "fc6", "fc7")
_LEAVES = {
    "kernel": "weight",
    "scale": "weight",
    "bias": "bias",
    "mean": "running_mean",
    "var": "running_var",
}


def _vgg16_layers() -> Iterator[tuple[str, str]]:
    """Our names with timm's, which count each ReLU and pooling as a layer."""
    index = 0
    for stage, depth in enumerate(VGG.depths, 1):
        for layer in range(1, depth + 1):
            yield f"conv{stage}_{layer}", f"features.{index}"
            index += 2
        index += 1
    yield from (("fc6", "pre_logits.fc1"), ("fc7", "pre_logits.fc2"))


def weights_file(source: str) -> Path:
    """The safetensors file itself, or that of the Hugging Face repository of this name."""
    if Path(source).is_file():
        return Path(source)
    try:
        return Path(huggingface_hub.hf_hub_download(source, "model.safetensors"))
    except (OSError, ValueError) as error:
        raise DrjaxError(
            f"Can't get the pretrained weights {source!r}: {str(error).strip().splitlines()[0]}\n"
            "Check the name and the connection, or download its model.safetensors and pass "
            "--config.model.pretrained=PATH."
        ) from error


def load_pretrained(variables: Variables, source: str) -> Variables:
    """Returns `variables` with every weight of the backbone taken from `source`.

    Args:
        variables: from a network's `init`.
        source: a timm repository such as "timm/resnet18.tv_in1k", or a local safetensors file.
    """
    flat = flatten_dict(variables)
    wanted = [path for path in flat if path[1] in PRETRAINED_MODULES and path[-1] in _LEAVES]
    advice = "Set --config.model.pretrained to matching weights, or to None to start untrained."
    if not wanted:
        raise DrjaxError(f"This network has no backbone to take {source!r}. {advice}")
    renamed = dict(_vgg16_layers())
    try:
        with safetensors.safe_open(weights_file(source), "numpy") as weights:
            unused = set(weights.keys())
            for path in wanted:
                layer = ".".join(part for part in path[1:-1] if not part.endswith("backbone"))
                layer = renamed.get(layer, layer).replace("downsample_", "downsample.")
                unused -= {name for name in unused if name.startswith(f"{layer}.")}
                value = weights.get_tensor(f"{layer}.{_LEAVES[path[-1]]}")
                value = value.transpose(2, 3, 1, 0) if value.ndim == 4 else value
                if value.shape != flat[path].shape:
                    raise DrjaxError(
                        f"{source!r} doesn't fit this network: {layer} has shape {value.shape}, "
                        f"not {flat[path].shape}. {advice}"
                    )
                flat[path] = np.ascontiguousarray(value, np.float32)
    except safetensors.SafetensorError as error:
        raise DrjaxError(f"{source!r} doesn't fit this network: {error}. {advice}") from error
    # A deeper ResNet holds every name that a shallower one asks for.
    stages = tuple(f"{part}." for path in wanted for part in path if part.startswith("layer"))
    if spare := sorted(name for name in unused if name.startswith(stages)):
        raise DrjaxError(f"{source!r} is deeper than this network: it has {spare[0]}. {advice}")
    return unflatten_dict(flat)
