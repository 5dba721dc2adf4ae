"""Puts pretrained weights in timm's layout into a network's variables."""

import functools
import logging
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import huggingface_hub
import jax
import numpy as np
import safetensors
from flax.traverse_util import flatten_dict, unflatten_dict

from drjax.errors import DrjaxError, first_line
from drjax.models import FCN, NETWORKS, FasterRCNN, SegNet, Simple, UNet
from drjax.models.backbones import ENCODERS
from drjax.models.backbones.base import VariablePath
from drjax.models.backbones.resnet import ResNet
from drjax.ops.lowering import plain_operations

Variables = dict[str, Any]
# The shapes of a backbone's variables in Flax's order of axes, by timm's names for them.
_Shapes = dict[str, tuple[int, ...]]

_BACKBONES = ("backbone", "context_backbone")
# The top-level modules that take pretrained weights. All others keep their initial values.
PRETRAINED_MODULES = (*_BACKBONES, "layer4", "fc6", "fc7")

# Batch norm counts the batches of one training run, so neither count carries over.
_OUR_COUNTER, _TIMM_COUNTER = "batches", ".num_batches_tracked"
_OTHER_WEIGHTS = "set --config.model.pretrained to matching weights, or to none to start untrained."
_log = logging.getLogger(__name__)


def weights_file(source: str) -> Path:
    """Returns the safetensors file itself, or that of the Hugging Face repository of this name."""
    if Path(source).is_file():
        return Path(source)
    try:
        return Path(huggingface_hub.hf_hub_download(source, "model.safetensors"))
    except Exception as error:  # The hub passes on the errors of whichever HTTP client it has.
        raise DrjaxError(
            f"Can't get the pretrained weights {source!r}: {first_line(error)}\n"
            "Check the name and the connection, or download its model.safetensors and pass "
            "--config.model.pretrained=PATH."
        ) from error


def load_pretrained(variables: Variables, source: str) -> Variables:
    """Returns `variables` with every weight of the backbone taken from `source`.

    Tensors that the network doesn't need, such as the classifier's, are logged at INFO level.

    Args:
        variables: These come from a network's `init`. Their shapes alone will do.
        source: A timm repository such as "timm/resnet18.tv_in1k", or a local safetensors file.

    Raises:
        DrjaxError: The weights are of another architecture, or a tensor is missing or unknown.
    """
    flat = flatten_dict(variables)
    wanted = [path for path in flat if path[1] in PRETRAINED_MODULES and path[-1] != _OUR_COUNTER]
    if not wanted:
        raise _no_backbone("This network", source)
    with _open(source) as weights:
        encoder = _encoder_in(weights, source)
        for module in _BACKBONES:
            shapes = {path[2:]: flat[path].shape for path in wanted if path[1] == module}
            if shapes and not _is_cut_of(encoder, _by_timm_name(encoder, shapes)):
                raise _other_backbone(source, encoder, shapes)
        backbone, stored, loaded = ENCODERS[encoder], set(weights.keys()), set()
        for path in wanted:
            name = backbone.timm_name(path[2:] if path[1] in _BACKBONES else path[1:])
            if name not in stored:
                raise DrjaxError(
                    f"{source!r} lacks {name}, which this network needs. Instead, {_OTHER_WEIGHTS}"
                )
            value = backbone.from_timm(name, weights.get_tensor(name))
            if value.shape != flat[path].shape:
                raise DrjaxError(
                    f"{source!r} doesn't fit this network: {path[1]} has shape {flat[path].shape}, "
                    f"but {name} has {value.shape}. Give it that size, or {_OTHER_WEIGHTS}"
                )
            flat[path] = np.ascontiguousarray(value, np.float32)
            loaded.add(name)
    _log.info(
        "Loaded %d tensors of %s from %s. Left out: %s.",
        len(loaded),
        encoder,
        source,
        _describe_unneeded(encoder, stored - loaded),
    )
    return unflatten_dict(flat)


def options_for(network_class: type, options: Mapping[str, Any], source: str) -> dict[str, Any]:
    """Returns the fields to add to `options`, so that the network has the backbone of `source`.

    There are none if it already has that backbone, or if the network is not one of drjax's.
    Nothing is downloaded if the repository's name gives the architecture.

    Raises:
        DrjaxError: The options ask for another backbone, or the network can't take this one.
    """
    if network_class not in NETWORKS.values():
        return {}
    if network_class is Simple:
        raise _no_backbone("Simple", source)
    encoder = _encoder_named_by(source)
    if encoder is None:
        with _open(source) as weights:
            encoder = _encoder_in(weights, source)
    choices = _choices(network_class)
    if encoder not in choices:
        raise DrjaxError(
            f"{source!r} holds {encoder} weights, but {network_class.__name__} takes only "
            f"{', '.join(choices)}. Choose another network, or {_OTHER_WEIGHTS}"
        )
    required = _required_options(network_class, encoder)
    for name, value in required.items():
        if options.get(name) not in (None, value) and not _is_overruled(name, options):
            advice = "Remove that option" if value is None else f"Set {name}={value!r}"
            raise DrjaxError(
                f"{source!r} holds {encoder} weights, but config.model.options has "
                f"{name}={options[name]!r}. {advice}, or {_OTHER_WEIGHTS}"
            )
    if _encoder_of(network_class, options) == encoder:
        return {}
    return {"depth": required["depth"]} if network_class is FasterRCNN else {"encoder": encoder}


def _choices(network_class: type) -> list[str]:
    """Lists the pretrained encoders that one of drjax's networks can take."""
    if network_class in (FCN, SegNet):
        return ["vgg16"]
    if network_class is FasterRCNN:
        return [name for name, backbone in ENCODERS.items() if isinstance(backbone, ResNet)]
    return [name for name, backbone in ENCODERS.items() if backbone.weights]


def _required_options(network_class: type, encoder: str) -> dict[str, Any]:
    """Returns the value that each option needs for these weights, or None if it must be unset."""
    if network_class is FCN:
        return {"hidden": FCN.hidden}
    if network_class in (UNet, SegNet):
        required = {"encoder": encoder, "width": UNet.width}
        # Only VGG-16 can be cut to fewer stages.
        return required if encoder == "vgg16" else required | {"stages": UNet.stages}
    if network_class is FasterRCNN:
        return {"depth": _resnet_depth(encoder)}
    return {"encoder": encoder, "depth": _resnet_depth(encoder)}


def _is_overruled(name: str, options: Mapping[str, Any]) -> bool:
    """Says whether the option is the default `depth`, which an `encoder` takes precedence over."""
    return name == "depth" and options[name] == ResNet.depth and bool(options.get("encoder"))


def _encoder_of(network_class: Any, options: Mapping[str, Any]) -> str:
    """Names the backbone that one of drjax's networks has with these options."""
    if network_class is FCN:
        return "vgg16"
    encoder = options.get("encoder", getattr(network_class, "encoder", None))
    return encoder or f"resnet{options.get('depth', network_class.depth)}"


def _resnet_depth(encoder: str) -> int | None:
    backbone = ENCODERS[encoder]
    return backbone.depth if isinstance(backbone, ResNet) else None


def _open(source: str) -> Any:
    try:
        return safetensors.safe_open(weights_file(source), "numpy")
    except (OSError, safetensors.SafetensorError) as error:
        raise DrjaxError(
            f"Can't read {source!r} as a safetensors file: {error}. Instead, {_OTHER_WEIGHTS}"
        ) from error


def _encoder_named_by(source: str) -> str | None:
    """Reads the architecture from a repository's name, which timm writes as `architecture.tag`."""
    if Path(source).is_file():
        return None
    owner, _, repository = source.partition("/")
    architecture = repository.partition(".")[0]
    if architecture in ENCODERS:
        return architecture
    # Shapes can't be trusted here: tf_efficientnet_b0 has B0's, but pads differently.
    if owner == "timm":
        known = ", ".join(name for name, backbone in ENCODERS.items() if backbone.weights)
        raise DrjaxError(
            f"{source!r} holds {architecture} weights, and drjax has no such encoder. "
            f"Set --config.model.pretrained to weights of one of these: {known}."
        )
    return None


def _encoder_in(weights: Any, source: str) -> str:
    """Names the encoder that accounts for every tensor of an open file."""
    names = [name for name in weights.keys() if not name.endswith(_TIMM_COUNTER)]  # noqa: SIM118
    blanks = {name: np.broadcast_to(0, weights.get_slice(name).get_shape()) for name in names}
    # Each encoder that is tried must be traced, so the likeliest goes first.
    named = _encoder_named_by(source)
    readings = {}
    for encoder in sorted(ENCODERS, key=lambda encoder: encoder != named):
        backbone = ENCODERS[encoder]
        readings[encoder] = {
            name: backbone.from_timm(name, blank).shape
            for name, blank in blanks.items()
            if not name.startswith(backbone.timm_head)
        }
        if _is_cut_of(encoder, readings[encoder]):
            return encoder
    nearest = _nearest(readings)
    reason = _difference(nearest, readings[nearest]) if nearest else "no tensor has a known name"
    raise DrjaxError(
        f"{source!r} holds none of drjax's encoders in timm's layout: {reason}. "
        f"Instead, {_OTHER_WEIGHTS}"
    )


@functools.cache
def _shapes_of(encoder: str, last_stride: int) -> _Shapes:
    backbone = ENCODERS[encoder].clone(last_stride=last_stride)
    images = jax.ShapeDtypeStruct((1, 64, 64, 3), np.float32)
    with plain_operations():  # They are quicker to trace.
        flat = flatten_dict(jax.eval_shape(backbone.init, jax.random.key(0), images))
    shapes = {path[1:]: x.shape for path, x in flat.items() if path[-1] != _OUR_COUNTER}
    return _by_timm_name(encoder, shapes)


def _whole(encoder: str) -> _Shapes:
    return _shapes_of(encoder, ENCODERS[encoder].strides[-1])


def _by_timm_name(encoder: str, shapes: Mapping[VariablePath, tuple[int, ...]]) -> _Shapes:
    return {ENCODERS[encoder].timm_name(path): shape for path, shape in shapes.items()}


def _is_cut_of(encoder: str, shapes: _Shapes) -> bool:
    """Says whether these are exactly the encoder's variables up to one of its strides.

    Being a subset is not enough, since ResNet-34 has every variable of ResNet-18.
    """
    if not shapes.items() <= _whole(encoder).items():
        return False
    strides = reversed(ENCODERS[encoder].strides)
    return any(shapes == _shapes_of(encoder, stride) for stride in strides)


def _nearest(readings: Mapping[str, _Shapes]) -> str | None:
    """Names the encoder whose tensors' names overlap most with its reading, if any do."""

    def overlap(encoder: str) -> float:
        found, expected = readings[encoder].keys(), _whole(encoder).keys()
        return len(found & expected) / len(found | expected)

    nearest = max(readings, key=overlap)
    return nearest if overlap(nearest) > 0 else None


def _difference(encoder: str, shapes: _Shapes) -> str:
    expected = _whole(encoder)
    if extra := shapes.keys() - expected.keys():
        return f"it is like {encoder}, but also has {_listed(extra)}"
    if reshaped := [name for name in shapes if shapes[name] != expected[name]]:
        return f"it is like {encoder}, but has another shape for {_listed(reshaped)}"
    return f"it is like {encoder}, but lacks {_listed(expected.keys() - shapes.keys())}"


def _describe_unneeded(encoder: str, names: set[str]) -> str:
    counters = {name for name in names if name.endswith(_TIMM_COUNTER)}
    head = {name for name in names - counters if name.startswith(ENCODERS[encoder].timm_head)}
    groups = {
        "the classifier": head,
        "stages past the network's last": names - counters - head,
        "batch norm's counters": counters,
    }
    parts = [f"{kind} ({_listed(group)})" for kind, group in groups.items() if group]
    return "; ".join(parts) or "nothing"


def _listed(names: Collection[str]) -> str:
    if len(names) <= 2:
        return " and ".join(sorted(names))
    return f"{len(names)} tensors from {min(names)} to {max(names)}"


def _no_backbone(network: str, source: str) -> DrjaxError:
    return DrjaxError(
        f"{network} has no backbone to take {source!r}. Set --config.model.pretrained to none."
    )


def _other_backbone(
    source: str, encoder: str, shapes: Mapping[VariablePath, tuple[int, ...]]
) -> DrjaxError:
    readings = {name: _by_timm_name(name, shapes) for name in ENCODERS}
    own = next((name for name in ENCODERS if _is_cut_of(name, readings[name])), None)
    if own is None:
        nearest = _nearest(readings)
        own = f"a {nearest} of another width or depth" if nearest else "none of drjax's encoders"
    setting = f"encoder={encoder!r}"
    if depth := _resnet_depth(encoder):
        setting += f" or depth={depth}"
    elif encoder == "vgg16":
        setting += f" and width={UNet.width}"
    return DrjaxError(
        f"{source!r} holds {encoder} weights, but this network's backbone is {own}. "
        f"Set {setting} in a network that has that option, or {_OTHER_WEIGHTS}"
    )
