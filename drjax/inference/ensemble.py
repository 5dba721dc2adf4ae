"""Several segmenters whose probabilities are averaged."""

import dataclasses
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from drjax.classes import positions
from drjax.config import Config
from drjax.data.images import Rgb
from drjax.data.retina import Retina
from drjax.errors import DrjaxError
from drjax.inference.decisions import from_probabilities
from drjax.inference.locating import Models, locate
from drjax.inference.prediction import Prediction
from drjax.inference.predictor import Predictor


class Ensemble:
    """Each member frames the photo in its own way, so they meet at the photo's own size.

    `card` is the first member's, with the mean of their thresholds and confidences.
    """

    def __init__(self, members: Sequence[Predictor]) -> None:
        self.members, self.tta, self.crf = members, members[0].tta, members[0].crf
        first = members[0].card
        self._orders = [_order(first.classes, member) for member in members]

        def mean(field: str, index: int) -> float:
            pairs = zip((member.card for member in members), self._orders, strict=True)
            return statistics.mean(getattr(c, field).get(c.classes[o[index]], 0) for c, o in pairs)

        means: dict[str, Any] = {
            field: {name: mean(field, index) for index, name in enumerate(first.classes)}
            for field in ("thresholds", "confidences")
        }
        is_softmax = all(member.card.model.head == "softmax" for member in members)
        networks = dict.fromkeys(str(member.card.model.network) for member in members)
        model = dataclasses.replace(
            first.model,
            network=f"{' and '.join(networks)} ({len(members)} models)",
            head="softmax" if is_softmax else "sigmoid",
        )
        one_disc = any(member.card.one_disc for member in members)
        self.card = dataclasses.replace(first, model=model, one_disc=one_disc, **means)

    def __call__(self, photo: Rgb, retina: Retina | None = None) -> Prediction:
        mean = np.zeros((len(self.card.classes), *photo.shape[:2]), np.float32)
        for member, order in zip(self.members, self._orders, strict=True):
            planes = member(photo, retina).probabilities
            for total, index in zip(mean, order, strict=True):
                total += planes[index]
            del planes  # Or two members' would be held at once.
        mean /= len(self.members)
        return from_probabilities(mean, self.card)


def open_models(
    models: Models = None,
    *,
    crf: bool | None = None,
    tta: bool = False,
    config: Config | None = None,
) -> Predictor | Ensemble:
    """One model, by default the shipped one, or an ensemble of several."""
    paths: Sequence[Path | None] = locate(models) if models else [None]
    members = [Predictor.open(path, crf=crf, tta=tta, config=config) for path in paths]
    return Ensemble(members) if len(members) > 1 else members[0]


def _order(classes: Sequence[str], member: Predictor) -> list[int]:
    if member.detects:
        raise DrjaxError("An ensemble is of segmenters. Give the detector to --model alone.")
    order = [index for index in positions(classes, member.card.classes) if index is not None]
    if not len(order) == len(classes) == len(member.card.classes):
        raise DrjaxError(
            f"An ensemble's models need the same classes, but one has {', '.join(classes)} and "
            f"another {', '.join(member.card.classes)}."
        )
    return order
