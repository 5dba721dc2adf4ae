"""Chooses the photos to score a model on, and finds those that it has met before."""

import dataclasses
import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from drjax.config import SplitConfig
from drjax.data.dataset import Dataset, Sample
from drjax.data.datasets import graded, unmasked
from drjax.data.splits import select
from drjax.evaluation.scoring import trained_on, validated_on
from drjax.inference.bundle import Provenance

_log = logging.getLogger(__name__)

# Some photos, and what the models that score them were trained on.
Share = tuple[Sequence[Sample], Sequence[Provenance]]


def photos_for(
    training: Provenance, dataset: Dataset, split: str, settings: Mapping[str, Any]
) -> list[Sample]:
    """Splits a model's own data set as its training did, and any other by the defaults."""
    met = {*training.training_photos, *training.validation_photos}
    without_masks = graded.NAME, unmasked.HEALTHY, unmasked.UNLABELLED
    has_its_name = set(dataset.name.split("+")) <= {*training.dataset.split("+"), *without_masks}
    is_its_data = has_its_name and any(sample.digest in met for sample in dataset.samples)
    config = dataclasses.replace(training.split if is_its_data else SplitConfig(), **settings)
    photos = select(dataset.samples, split, config)
    return (
        _as_recorded(photos, training, dataset, split) if is_its_data and not settings else photos
    )


def _as_recorded(
    photos: list[Sample], training: Provenance, dataset: Dataset, split: str
) -> list[Sample]:
    """Keeps a run's own split where new photos, masks or patients would now move it."""
    recorded = training.split_of(dataset.samples)
    sizes = Counter(sample.source for sample in dataset.samples)
    met = Counter(sample.source for sample in recorded["train"] + recorded["validation"])
    sources = {source for source, count in met.items() if count > sizes[source] / 3}
    kept = [sample for sample in recorded[split] if sample.source in sources]
    # A declared split can't have moved.
    drawn = [s for s in photos if s.source in sources and s.split != split]
    if not kept or set(map(id, drawn)) <= set(map(id, kept)):
        return photos
    _log.info("The split is the one that the model's run had, since today's would differ.")
    trained = {sample.patient for sample in recorded["train"]} - {""}
    if split != "train" and (count := sum(sample.patient in trained for sample in kept)):
        _log.warning("%d of these photos are of patients that it was trained on.", count)
    return kept + [sample for sample in photos if sample.source not in sources]


def met_before(shares: Sequence[Share]) -> dict[str, list[str]]:
    """Names the photos that their models were trained or validated on, and warns of any."""
    found: dict[str, list[str]] = {}
    for use, find in (("trained", trained_on), ("validated", validated_on)):
        names = found[f"{use}_on"] = []
        for photos, trainings in shares:
            met = {index for training in trainings for index in find(photos, training)}
            names += [photos[index].name for index in sorted(met)]
        if names:
            _log.warning(
                "The model was %s on %d of these %d photos, such as %s, so the scores flatter it.",
                *(use, len(names), sum(len(photos) for photos, _ in shares), names[0]),
            )
    return found
