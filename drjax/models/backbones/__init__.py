"""The backbones, by timm's names. Each file of this package lists its own in `ENCODERS`."""

import importlib
import pkgutil

from drjax.models.backbones.base import Backbone
from drjax.models.backbones.resnet import ResNet


def _find_encoders() -> dict[str, Backbone]:
    encoders: dict[str, Backbone] = {}
    for file in pkgutil.iter_modules(__path__):
        module = importlib.import_module(f"{__name__}.{file.name}")
        encoders.update(getattr(module, "ENCODERS", {}))
    return encoders


# These modules are unbound. A network adopts one with `copy(name="backbone")`.
ENCODERS = _find_encoders()


def get_encoder(name: str) -> Backbone:
    """Returns the unbound backbone of this name."""
    if name not in ENCODERS:
        *others, last = map(repr, ENCODERS)
        raise ValueError(f"encoder must be {', '.join(others)} or {last}, not {name!r}")
    return ENCODERS[name]


def encoder_or_resnet(encoder: str | None, depth: int) -> Backbone:
    """Returns the unbound backbone named `encoder`, or without one a ResNet of `depth`."""
    if encoder is None:
        return ResNet(depth, parent=None)
    backbone = get_encoder(encoder)
    # A depth of 18 is the networks' default, so it can't be told from no choice at all.
    if depth != ResNet.depth and encoder != f"resnet{depth}":
        raise ValueError(
            f"depth={depth} chooses a ResNet, so it can't go with encoder={encoder!r}. "
            "Set only one of them"
        )
    return backbone
