"""Several segmenters whose probabilities are averaged."""

import dataclasses
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from drjax.classes import positions
from drjax.config import Calibration, Config
from drjax.data.images import Rgb
from drjax.data.retina import Retina
from drjax.data.views import whole_view
from drjax.errors import DrjaxError
from drjax.inference.findings import Prediction
from drjax.inference.postprocessing import from_logits
from drjax.inference.predictor import Predictor
from drjax.inference.resolving import Models, resolve_models
from drjax.runtime import photo_threads
from drjax.tasks.heads import SIGMOIDS


class Ensemble:
    """Averages its members at the photo's own size, since each frames the photo in its own way.

    `card` is the first member's, with the mean of their thresholds, confidences and calibration.
    """

    def __init__(self, members: Sequence[Predictor]) -> None:
        self.members, self.tta, self.crf = members, members[0].tta, members[0].crf
        first = members[0].card
        self.threads = photo_threads(jax.local_device_count() + 1)
        self._orders = [_order(first.classes, member) for member in members]

        def mean(field: str, index: int) -> float:
            pairs = zip((member.card for member in members), self._orders, strict=True)
            return statistics.mean(getattr(c, field).get(c.classes[o[index]], 0) for c, o in pairs)

        means: dict[str, Any] = {
            field: {name: mean(field, index) for index, name in enumerate(first.classes)}
            for field in ("thresholds", "confidences")
        }
        # Any probabilities can be thresholded, but only those of softmaxes add up to 1.
        heads = {member.task.head for member in members}
        self._head = heads.pop() if len(heads) == 1 else SIGMOIDS
        networks = dict.fromkeys(str(member.card.model.network) for member in members)
        model = dataclasses.replace(
            first.model,
            network=f"{' and '.join(networks)} ({len(members)} models)",
            head=self._head.name,
        )
        rules: dict[str, Any] = {
            field: max(getattr(member.card, field) for member in members)
            for field in ("one_disc", "one_class", "min_area")
        }
        means["calibration"] = _mean_calibration(first.classes, members, self._orders)
        self.card = dataclasses.replace(first, model=model, **rules, **means)

    def __call__(self, photo: Rgb, retina: Retina | None = None) -> Prediction:
        mean = np.zeros((len(self.card.classes), *photo.shape[:2]), np.float32)
        pixel_areas = []
        for member, order in zip(self.members, self._orders, strict=True):
            found = member(photo, retina)
            own = found.probabilities
            pixel_areas.append(found.pixel_area)
            for total, index in zip(mean, order, strict=True):
                total += own[index]
            del own, found  # Otherwise two members' maps would be held at once.
        mean /= len(self.members)
        view = whole_view(photo, (len(photo), photo.shape[1]))
        return from_logits(self._head.logits(mean), view, self.card, statistics.mean(pixel_areas))


def open_models(
    models: Models = None,
    *,
    crf: bool | None = None,
    tta: bool = False,
    config: Config | None = None,
) -> Predictor | Ensemble:
    """Opens one model, by default the shipped one, or an ensemble of several."""
    paths: Sequence[Path | None] = resolve_models(models) if models else [None]
    members = [Predictor.open(path, crf=crf, tta=tta, config=config) for path in paths]
    return Ensemble(members) if len(members) > 1 else members[0]


def _mean_calibration(
    classes: Sequence[str], members: Sequence[Predictor], orders: Sequence[Sequence[int]]
) -> dict[str, Calibration]:
    """Averages the weights of each class that all members have calibrated."""
    cards = [(member.card, order) for member, order in zip(members, orders, strict=True)]
    means = {}
    for index, name in enumerate(classes):
        weights = [card.calibration.get(card.classes[order[index]]) for card, order in cards]
        if None not in weights:
            means[name] = tuple(np.mean(np.array(weights), axis=0).tolist())
    return means


def _order(classes: Sequence[str], member: Predictor) -> list[int]:
    member.task.require_logits("An ensemble")
    order = [index for index in positions(classes, member.card.classes) if index is not None]
    if not len(order) == len(classes) == len(member.card.classes):
        raise DrjaxError(
            f"An ensemble's models need the same classes, but one has {', '.join(classes)} and "
            f"another {', '.join(member.card.classes)}."
        )
    return order
