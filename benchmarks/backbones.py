"""Each backbone's inference and gradient, beside timm's in eager PyTorch, on the same weights."""

from argparse import Namespace
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import timm
import torch
from jaxtyping import Array, Float

from benchmarks.timing import race
from drjax.models.backbones import ENCODERS
from drjax.models.backbones.base import Backbone
from drjax.models.backbones.dinov2 import DINOv2
from drjax.models.pretrained import Variables, load_pretrained
from drjax.ops.lowering import plain_operations

# The sides divide by both 32 and DINOv2's 14, so that nothing is padded or cropped.
_SHAPE = (2, 224, 224)
_TOLERANCE = 1e-2  # Covers a GPU's TF32 products. A wrong layer gives a difference near 1.

Images = Float[np.ndarray, "batch height width 3"]


def rows(options: Namespace) -> Iterator[dict[str, Any]]:
    """Yields a row for each encoder and kind of work. The ratio is timm's time over ours."""
    images = np.random.default_rng(0).standard_normal((*_SHAPE, 3), np.float32)
    known = [name for name, backbone in ENCODERS.items() if backbone.weights]
    if unknown := set(options.encoders) - set(known):
        raise SystemExit(f"Unknown encoders {sorted(unknown)}. Choose from: {', '.join(known)}.")
    for name in options.encoders or known:
        backbone = ENCODERS[name]
        ours, theirs = _Drjax(backbone, images), _Timm(backbone, images)
        if not (difference := _disagreement(ours.inference(), theirs.inference())) < _TOLERANCE:
            raise SystemExit(f"{name} differs from timm's by {difference:.2g}.")
        # Training changes timm's stored statistics, so it comes after the comparison.
        for work in options.work:
            sides = {"drjax": getattr(ours, work), "timm": getattr(theirs, work)}
            for warm_up in sides.values():
                warm_up()
            seconds = race(sides, options.repeats)
            yield {
                "Encoder": name,
                "Batch": "x".join(map(str, _SHAPE)),
                "Work": "forward and backward" if work == "training" else work,
                "drjax, ms": f"{1000 * seconds['drjax']:.1f}",
                "timm, ms": f"{1000 * seconds['timm']:.1f}",
                "Ratio": f"{seconds['timm'] / seconds['drjax']:.2f}",
            }


class _Drjax:
    """Runs a backbone in float32. DINOv2 is the bare transformer, since timm's is too."""

    def __init__(self, backbone: Backbone, images: Images) -> None:
        def outputs(variables: Variables, images: Array, train: bool) -> tuple[list[Array], Any]:
            if isinstance(backbone, DINOv2):
                tokens: Any = backbone.apply(variables, images, method="tokens")
                return tokens[-1:], {}
            features, statistics = backbone.apply(variables, images, train, mutable="batch_stats")
            return list(features.values()), statistics

        def loss(params: Any, variables: Variables, images: Array) -> tuple[Array, Any]:
            maps, statistics = outputs(variables | {"params": params}, images, train=True)
            return jnp.stack([(x * x).mean() for x in maps]).sum(), statistics

        self._variables, self._images = jax.device_put((_pretrained(backbone, images), images))
        self._forward = jax.jit(lambda variables, x: outputs(variables, x, train=False)[0])
        self._gradient = jax.jit(jax.grad(loss, has_aux=True))

    def inference(self) -> list[Array]:
        return jax.block_until_ready(self._forward(self._variables, self._images))

    def training(self) -> None:
        params = self._variables["params"]
        jax.block_until_ready(self._gradient(params, self._variables, self._images))


class _Timm:
    """Does the same work in the `channels_last` memory format, on the device that JAX uses."""

    def __init__(self, backbone: Backbone, images: Images) -> None:
        self._is_transformer = isinstance(backbone, DINOv2)
        options: dict[str, Any]
        if self._is_transformer:
            options = {"dynamic_img_size": True}
        else:
            options = {"features_only": True, "out_indices": tuple(range(len(backbone.strides)))}
        device = "cpu" if jax.default_backend() == "cpu" else "cuda"
        torch.backends.cudnn.benchmark = True
        name = str(backbone.weights).removeprefix("timm/")
        model: Any = timm.create_model(name, pretrained=True, **options)
        self._model = model.to(device, memory_format=torch.channels_last)
        self._images = torch.tensor(images, device=device).permute(0, 3, 1, 2)

    def inference(self) -> list[torch.Tensor]:
        with torch.no_grad():
            outputs = self._outputs(train=False)
        self._wait()
        return outputs

    def training(self) -> None:
        self._model.zero_grad()
        torch.stack([(x * x).mean() for x in self._outputs(train=True)]).sum().backward()
        self._wait()

    def _outputs(self, train: bool) -> list[torch.Tensor]:
        if self._model.training != train:
            self._model.train(train)
        if self._is_transformer:
            return [self._model.forward_features(self._images)]
        return [x.permute(0, 2, 3, 1) for x in self._model(self._images)]

    def _wait(self) -> None:
        if self._images.is_cuda:
            torch.cuda.synchronize()


def _pretrained(backbone: Backbone, images: Images) -> Variables:
    with plain_operations():
        shapes = jax.eval_shape(backbone.init, jax.random.key(0), images)
    blank = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)
    nested = {collection: {"backbone": tree} for collection, tree in blank.items()}
    loaded = load_pretrained(nested, str(backbone.weights))
    return {collection: tree["backbone"] for collection, tree in loaded.items()}


def _disagreement(ours: Sequence[Array], theirs: Sequence[torch.Tensor]) -> float:
    """Returns the worst map's mean difference, relative to its mean size."""
    pairs = zip(map(np.asarray, ours), (x.cpu().numpy() for x in theirs), strict=True)
    return float(np.max([np.abs(a - b).mean() / np.abs(b).mean() for a, b in pairs]))
