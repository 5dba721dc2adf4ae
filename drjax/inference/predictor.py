"""Runs a trained network on a photo of any size."""

import contextlib
import dataclasses
import functools
import queue
import typing
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from drjax import shipped
from drjax.config import Config, CrfConfig, ModelConfig
from drjax.data.images import Rgb, Size
from drjax.data.retina import Retina
from drjax.errors import DrjaxError, check_options
from drjax.inference.bundle import CARD, Bundle
from drjax.inference.findings import Prediction
from drjax.inference.postprocessing import from_boxes, from_logits
from drjax.inference.resolving import resolve_one
from drjax.inference.sliding_window import over_flips, sliding_window, tile_size
from drjax.models import NETWORKS
from drjax.models.pretrained import Variables
from drjax.ops.crf import CrfSettings
from drjax.runtime import photo_threads
from drjax.tasks import scoring_task
from drjax.tasks.base import Task
from drjax.tasks.detection import Detection
from drjax.tasks.heads import Logits

_CPU_TILE_BYTES = 1e9
_CRF_TILE_PIXELS = 1024 * 2048


class Predictor:
    """Frames a photo as in training, and returns the result at the photo's own size.

    Threads may share one. Each takes the next free local device, since a pass fills one.

    Args:
        crf: whether the dense CRF follows the network; None does as the bundle says.
        tta: whether to average the logits over four flips.
    """

    def __init__(
        self, bundle: Bundle, task: Task, crf: bool | None = None, *, tta: bool = False
    ) -> None:
        self.card, self.task, self.tta = bundle.card, task, tta
        wanted = self.card.crf.enabled if crf is None else crf
        self.crf = crf_settings(self.card.crf) if wanted else None
        if wanted or tta:
            task.require_logits("The CRF" if wanted else "--tta")
        self.framing = self.card.preprocessing.as_framing()
        # Through the host, since a training run's variables may lie on other processes' devices.
        self.variables = jax.device_get(bundle.variables)
        self._variables_on = functools.cache(functools.partial(jax.device_put, self.variables))
        self._free: queue.LifoQueue[Any] = queue.LifoQueue()
        for device in reversed(jax.local_devices()):
            self._free.put(device)
        self._tile_sizes: dict[Size, Size] = {}

    @property
    def members(self) -> Sequence[Predictor]:
        """The predictor itself, so that it can stand wherever an ensemble can."""
        return [self]

    @property
    def threads(self) -> int:
        """How many photos to work on at once, so that decoding overlaps with the network."""
        # Only the `retina` framing's small frames leave memory for a third photo.
        return photo_threads(jax.local_device_count() + (2 if self.framing.gives_coverage else 1))

    @classmethod
    def open(
        cls,
        path: str | Path | None = None,
        *,
        crf: bool | None = None,
        tta: bool = False,
        network: type[nn.Module] | None = None,
        config: Config | None = None,
    ) -> Predictor:
        """Opens a bundle or a finished run, by default the shipped model.

        One of your own network needs that `network`, or the `config` that names it. A config's
        CRF options replace the bundle's.
        """
        if config is not None and not isinstance(config.model.network, str):
            if path is None:
                raise DrjaxError(
                    "That --config has a network of your own. Give its run to --model."
                )
            network = config.model.network
        bundle = Bundle.open(folder := resolve_one(path))
        bundle.card.crf.options.update(config.crf.options if config else {})
        model = runnable(bundle.card.model, network, str(path))
        task = scoring_task(model, bundle.card.classes)
        # Tracing a network takes half a second, which the default model need not pay.
        if folder != shipped.BUNDLE:
            check_weights(bundle, task, folder)
        return cls(bundle, task, crf, tta=tta)

    def __call__(self, photo: Rgb, retina: Retina | None = None) -> Prediction:
        view = self.framing.view(np.asarray(photo, np.uint8), retina)
        if isinstance(self.task, Detection):
            with self._turn() as variables:
                boxes = self.task.boxes(variables, view.image)
            return from_boxes(boxes, view, self.card)
        logits = over_flips(self.logits, view.image) if self.tta else self.logits(view.image)
        if not np.isfinite(logits).all():
            raise DrjaxError("The model's output is not finite: its training has diverged.")
        return from_logits(logits, view, self.card)

    def logits(self, frame: Rgb) -> Logits:
        """Runs a segmenter on a frame, in a sliding window if memory calls for that."""
        task: Any = self.task
        with self._turn() as variables:

            def network(tile: Rgb) -> Logits:
                logits = task.logits(variables, tile)
                return np.asarray(task.refine(logits, tile, self.crf) if self.crf else logits)

            if (size := frame.shape[:2]) not in self._tile_sizes:
                self._tile_sizes[size] = self._fitting_tile(size, variables)
            return sliding_window(network, frame, self._tile_sizes[size])

    @contextlib.contextmanager
    def _turn(self) -> Iterator[Variables]:
        """Waits for a free device, and yields the variables on it."""
        device = self._free.get()
        try:
            yield self._variables_on(device)
        finally:
            self._free.put(device)

    def _fitting_tile(self, size: Size, variables: Variables) -> Size:
        task: Any = self.task
        frame = jax.ShapeDtypeStruct((*size, 3), np.uint8)
        program = type(task).logits.lower(task, variables, frame).compile()
        needed = max(program.memory_analysis().temp_size_in_bytes, 1)
        statistics = jax.local_devices()[0].memory_stats()
        room = statistics["bytes_limit"] / 2 if statistics else _CPU_TILE_BYTES
        most = size[0] * size[1] * room / needed
        return tile_size(size, min(most, _CRF_TILE_PIXELS) if self.crf else most)


def runnable(model: ModelConfig, network: str | type | None, source: str) -> ModelConfig:
    """Puts a user's `network` class in place of its name, which is all that a bundle holds."""
    if isinstance(network, type) and network.__name__ == model.network:
        return dataclasses.replace(model, network=network)
    if model.network not in NETWORKS:
        raise DrjaxError(
            f"{source} holds a {model.network}, which is not one of drjax's networks. "
            "Add --config=FILE with the experiment file that defines it."
        )
    return model


def check_weights(bundle: Bundle, task: Task, folder: Path) -> None:
    """Refuses a bundle whose card describes another network than its weights are of."""
    try:
        wanted = jax.eval_shape(task.initialise, jax.random.key(0))
        fits = jax.tree.map(np.shape, wanted) == jax.tree.map(np.shape, bundle.variables)
    except ValueError, TypeError, ArithmeticError:
        fits = False
    if not fits:
        raise DrjaxError(
            f"{folder} is damaged: its weights are not those of the "
            f"{type(task.network).__name__} that its {CARD} describes. Copy it again."
        )


def crf_settings(config: CrfConfig) -> CrfSettings:
    types = typing.get_type_hints(CrfSettings)
    check_options("CRF option", config.options, types)
    try:
        return CrfSettings(**{name: types[name](value) for name, value in config.options.items()})
    except (ValueError, TypeError) as error:
        raise DrjaxError(f"config.crf.options: {error}") from error
