"""What a model finds in a photo, at the photo's own size."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from drjax.data.images import Planes
from drjax.tasks.detection import Boxes

Probabilities = Float[np.ndarray, "classes height width"]


class Lesion(NamedTuple):
    """An 8-connected region of a mask, or a detector's box. The optic disc is one too.

    Positions are in pixels from the photo's top left corner, as a viewer shows it.
    """

    name: str  # Of its class.
    x: float
    y: float
    box: tuple[int, int, int, int]  # Left, top, right and bottom; the last two lie just outside.
    area: int
    confidence: float


@dataclasses.dataclass(frozen=True)
class Prediction:
    """Probabilities are 20 bytes a pixel, so they are made only when asked for."""

    masks: Planes
    make_probabilities: Callable[[], Probabilities]
    lesions: Sequence[Lesion] = ()
    boxes: Boxes | None = None

    @functools.cached_property
    def probabilities(self) -> Probabilities:
        return self.make_probabilities()
