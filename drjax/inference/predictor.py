"""Runs a trained network on a photo of any size."""

import dataclasses
import typing
from collections.abc import Mapping
from pathlib import Path

import flax.linen as nn
import jax

from drjax.config import CrfConfig
from drjax.data.framing import Framing, resize_photo
from drjax.data.images import Rgb
from drjax.errors import DrjaxError, check_options
from drjax.inference.bundle import Bundle
from drjax.ops.crf import CrfSettings
from drjax.tasks import NETWORKS, build_task
from drjax.tasks.base import Decoding, Prediction, Task


class Predictor:
    """Frames a photo as in training, and returns the result at the photo's own size.

    Args:
        crf: whether the dense CRF follows the network; None does as the bundle says.
    """

    def __init__(self, bundle: Bundle, task: Task, crf: bool | None = None) -> None:
        self.card, self._task = bundle.card, task
        self._variables = jax.device_put(bundle.variables)
        self._framing = Framing(self.card.preprocessing.framing, self.card.preprocessing.scale)
        wanted = self.card.crf.enabled if crf is None else crf
        self.crf = crf_settings(self.card.crf) if wanted else None

    @classmethod
    def open(
        cls,
        path: str | Path,
        *,
        crf: bool | None = None,
        crf_options: Mapping[str, float] | None = None,
        network: type[nn.Module] | None = None,
    ) -> "Predictor":
        """Opens a bundle or a finished run. One of your own network needs that `network`."""
        bundle = Bundle.open(path)
        bundle.card.crf.options.update(crf_options or {})
        model = bundle.card.model
        if network is not None and network.__name__ == model.network:
            model = dataclasses.replace(model, network=network)
        elif model.network not in NETWORKS:
            raise DrjaxError(
                f"{path} holds a {model.network}, which is not one of drjax's networks. "
                "Add --config=FILE with the experiment file that defines it."
            )
        return cls(bundle, build_task(model, bundle.card.classes), crf)

    def __call__(self, image: Rgb) -> Prediction:
        height, width, _ = image.shape
        thresholds = tuple(self.card.thresholds[name] for name in self.card.classes)
        decoding = Decoding((height, width), self._framing.grid, thresholds, self.crf)
        resized = resize_photo(image, self._framing.size(image.shape))
        return self._task.predict(self._variables, resized, decoding)


def crf_settings(config: CrfConfig) -> CrfSettings:
    types = typing.get_type_hints(CrfSettings)
    check_options("CRF option", config.options, types)
    try:
        return CrfSettings(**{name: types[name](value) for name, value in config.options.items()})
    except (ValueError, TypeError) as error:
        raise DrjaxError(f"config.crf.options: {error}") from error
