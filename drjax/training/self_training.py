"""Self-training: a teacher's probabilities become the masks of photos that have none."""

import dataclasses
import functools
import logging
import threading
from collections.abc import Sequence

import cv2
import numpy as np

from drjax._io.files import fingerprint
from drjax.classes import kind, positions
from drjax.config import SelfTrainingConfig
from drjax.data.cache import with_soft_masks
from drjax.data.dataset import Sample
from drjax.data.images import Coverage
from drjax.errors import DrjaxError
from drjax.inference.bundle import Card, card_of
from drjax.inference.ensemble import Ensemble, open_models
from drjax.inference.predictor import Predictor
from drjax.inference.resolving import resolve_models

_log = logging.getLogger(__name__)

# Probabilities are kept in steps of a 15th, so the faintest are zero and the masks compress well.
_LEVELS = 15


class Teacher:
    """One model or an ensemble. Its weights are read only if a photo is yet to be labelled."""

    def __init__(self, config: SelfTrainingConfig) -> None:
        self._folders, self._tta = resolve_models(config.teacher), config.tta
        self.cards: list[Card] = list(map(card_of, self._folders))
        described = (f"{card.weights_sha256}{card.preprocessing}" for card in self.cards)
        self.key = fingerprint([*described, str(config.tta)])
        self._opening = threading.Lock()

    def labelled(self, photos: Sequence[Sample], classes: Sequence[str]) -> list[Sample]:
        """Returns the photos with soft masks of the classes that the teacher knows."""
        sources = positions(classes, self.cards[0].classes)
        if set(sources) == {None}:
            raise DrjaxError(
                f"The teacher marks {', '.join(self.cards[0].classes)}, and the data set has "
                f"{', '.join(classes)}. Choose a teacher that knows some of those."
            )
        _log.info("The teacher labels %d photos that have no masks.", len(photos))
        annotated = tuple(source is not None for source in sources)
        return with_soft_masks(
            [dataclasses.replace(photo, annotated=annotated) for photo in photos],
            fingerprint([self.key, *classes]),
            functools.partial(self._label, classes),
        )

    @functools.cached_property
    def _model(self) -> Predictor | Ensemble:
        return open_models(self._folders, crf=False, tta=self._tta)

    def _label(self, classes: Sequence[str], photo: Sample) -> Coverage:
        """Returns the probabilities at the teacher's own scale, without what a grade rules out."""
        with self._opening:
            model = self._model
        probabilities = model(photo.read_image()).probabilities
        finest = max(member.framing.usual_diameter or np.inf for member in model.members)
        scale = min(1, finest / (photo.diameter or 1))
        height, width = (max(1, round(side * scale)) for side in photo.size)
        masks = np.zeros((len(classes), height, width), np.uint8)
        sources = positions(classes, model.card.classes)
        for mask, name, source in zip(masks, classes, sources, strict=True):
            if source is not None and kind(name) not in photo.absent:
                own = probabilities[source]
                small = cv2.resize(own, (width, height), interpolation=cv2.INTER_AREA)
                mask[:] = np.round(small * _LEVELS) * (255 // _LEVELS)
        return masks
