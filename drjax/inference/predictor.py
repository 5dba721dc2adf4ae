"""Runs a trained network on a photo of any size."""

import contextlib
import dataclasses
import functools
import threading
import typing
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from drjax import shipped
from drjax.config import Config, CrfConfig
from drjax.data.framing import Framing, Size
from drjax.data.images import Rgb
from drjax.data.retina import NoRetinaError, Retina, find_retina
from drjax.data.views import View, retina_view, whole_view
from drjax.errors import DrjaxError, check_options
from drjax.inference.bundle import Bundle, TypicalPhoto
from drjax.inference.decisions import from_boxes, from_logits
from drjax.inference.prediction import Prediction
from drjax.inference.tiling import Logits, in_tiles, over_flips, tile_size
from drjax.ops.crf import CrfSettings
from drjax.tasks import NETWORKS, build_task
from drjax.tasks.base import Task
from drjax.tasks.detection import Detection

_CPU_TILE_BYTES = 1e9
_CRF_TILE_PIXELS = 1024 * 2048


class Predictor:
    """Frames a photo as in training, and returns the result at the photo's own size.

    Threads may share one. They take turns at the network, which uses all cores and most memory.

    Args:
        crf: whether the dense CRF follows the network; None does as the bundle says.
        tta: whether to average the logits over four flips.
    """

    def __init__(
        self, bundle: Bundle, task: Task, crf: bool | None = None, *, tta: bool = False
    ) -> None:
        self.card, self._task, self.tta = bundle.card, task, tta
        wanted = self.card.crf.enabled if crf is None else crf
        self.crf = crf_settings(self.card.crf) if wanted else None
        if isinstance(task, Detection) and (wanted or tta):
            raise DrjaxError(
                f"{'The CRF' if wanted else '--tta'} is for segmenters, not the detector. "
                "Turn it off."
            )
        self._variables = jax.device_put(bundle.variables)
        self._running = threading.Lock()
        self._tile_size = functools.cache(self._fitting_tile)

    @classmethod
    def open(
        cls,
        path: str | Path | None = None,
        *,
        crf: bool | None = None,
        tta: bool = False,
        network: type[nn.Module] | None = None,
        config: Config | None = None,
    ) -> "Predictor":
        """Opens a bundle or a finished run, by default the shipped model.

        One of your own network needs that `network`, or the `config` that names it. A config's
        CRF options replace the bundle's.
        """
        bundle = Bundle.open(shipped.BUNDLE if path is None else path)
        if config is not None:
            bundle.card.crf.options.update(config.crf.options)
            if path is None and not isinstance(config.model.network, str):
                raise DrjaxError(
                    "That --config has a network of your own. Give its run to --model."
                )
            network = network if isinstance(config.model.network, str) else config.model.network
        model = bundle.card.model
        if network is not None and network.__name__ == model.network:
            model = dataclasses.replace(model, network=network)
        elif model.network not in NETWORKS:
            raise DrjaxError(
                f"{path} holds a {model.network}, which is not one of drjax's networks. "
                "Add --config=FILE with the experiment file that defines it."
            )
        return cls(bundle, build_task(model, bundle.card.classes), crf, tta=tta)

    def __call__(self, photo: Rgb) -> Prediction:
        return self.on_view(self.view(np.asarray(photo, np.uint8)))

    def view(self, photo: Rgb, retina: Retina | None = None) -> View:
        """The photo at the scale that the network was trained on.

        Raises:
            NoRetinaError: under the `retina` framing. The others then take the whole frame.
        """
        preprocessing = self.card.preprocessing
        framing = Framing(preprocessing.framing, preprocessing.scale)
        if framing.name == "retina":
            diameters = (framing.diameter,) * 2
            return retina_view(photo, retina or find_retina(photo), diameters, flat=True)
        if typical := preprocessing.typical:
            with contextlib.suppress(NoRetinaError):
                retina = retina or find_retina(photo)
                if not _is_like(typical, photo, retina):
                    stretch = np.divide(framing.size(typical.size), typical.size)
                    return retina_view(photo, retina, tuple(stretch * typical.diameter), flat=False)
        return whole_view(photo, framing.size(photo.shape))

    def on_view(self, view: View) -> Prediction:
        if isinstance(self._task, Detection):
            with self._running:
                boxes = self._task.boxes(self._variables, view.image)
            return from_boxes(boxes, view, self.card)
        logits = over_flips(self.logits, view.image) if self.tta else self.logits(view.image)
        if not np.isfinite(logits).all():
            raise DrjaxError("The model's output is not finite: its training has diverged.")
        return from_logits(logits, view, self.card)

    def logits(self, frame: Rgb) -> Logits:
        """A segmenter's output on a frame, in tiles if the whole would take too much memory."""
        task: Any = self._task

        def network(tile: Rgb) -> Logits:
            logits = task.logits(self._variables, tile)
            return np.asarray(task.refine(logits, tile, self.crf) if self.crf else logits)

        with self._running:
            return in_tiles(network, frame, self._tile_size(frame.shape[:2]))

    def _fitting_tile(self, size: Size) -> Size:
        task: Any = self._task
        frame = jax.ShapeDtypeStruct((*size, 3), np.uint8)
        program = type(task).logits.lower(task, self._variables, frame).compile()
        needed = max(program.memory_analysis().temp_size_in_bytes, 1)
        statistics = jax.local_devices()[0].memory_stats()
        room = statistics["bytes_limit"] / 2 if statistics else _CPU_TILE_BYTES
        most = size[0] * size[1] * room / needed
        return tile_size(size, min(most, _CRF_TILE_PIXELS) if self.crf else most)


def _is_like(typical: TypicalPhoto, photo: Rgb, retina: Retina) -> bool:
    return photo.shape[:2] == typical.size and abs(retina.diameter / typical.diameter - 1) < 0.1


def crf_settings(config: CrfConfig) -> CrfSettings:
    types = typing.get_type_hints(CrfSettings)
    check_options("CRF option", config.options, types)
    try:
        return CrfSettings(**{name: types[name](value) for name, value in config.options.items()})
    except (ValueError, TypeError) as error:
        raise DrjaxError(f"config.crf.options: {error}") from error
