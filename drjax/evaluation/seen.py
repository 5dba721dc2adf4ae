"""Which photos a model has met before, under any name or size."""

from collections.abc import Sequence

import numpy as np

from drjax.data.builders import Record
from drjax.data.likeness import alike
from drjax.inference.bundle import Provenance


def trained_on(records: Sequence[Record], training: Provenance) -> set[int]:
    return _among(records, training.training_photos, training.training_likenesses)


def validated_on(records: Sequence[Record], training: Provenance) -> set[int]:
    return _among(records, training.validation_photos, training.validation_likenesses)


def _among(
    records: Sequence[Record], digests: Sequence[str], likenesses: Sequence[str]
) -> set[int]:
    """Indices into `records`."""
    is_copy = alike([record.likeness for record in records], likenesses).any(1)
    is_same = np.isin([record.digest for record in records], digests)
    return set(np.flatnonzero(is_copy | is_same).tolist())
