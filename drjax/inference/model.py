"""What `drjax.load` returns: a model that takes photos as users have them."""

import dataclasses
import math
import os
from pathlib import Path

import numpy as np
from jaxtyping import Bool, Float
from PIL import Image

from drjax.classes import is_disc
from drjax.data.images import Rgb, as_photo, decode_photo
from drjax.data.retina import find_retina
from drjax.files import read_file
from drjax.inference.ensemble import Ensemble
from drjax.inference.prediction import Lesion, Prediction
from drjax.inference.predictor import Predictor

# A whole disc's diameter as a share of the retina's, with room for fields of 25 to 60 degrees.
_PLAUSIBLE_DISC = (0.08, 0.3)


@dataclasses.dataclass(frozen=True)
class Result:
    """What a model found in one photo. Arrays have the photo's own height and width."""

    classes: tuple[str, ...]
    prediction: Prediction
    retina_diameter: float

    @property
    def masks(self) -> dict[str, Bool[np.ndarray, "height width"]]:
        return dict(zip(self.classes, self.prediction.masks, strict=True))

    @property
    def probabilities(self) -> dict[str, Float[np.ndarray, "height width"]]:
        return dict(zip(self.classes, self.prediction.probabilities, strict=True))

    @property
    def lesions(self) -> list[Lesion]:
        """All but the optic disc."""
        return [lesion for lesion in self.prediction.lesions if not is_disc(lesion.name)]

    @property
    def disc_area(self) -> float | None:
        """In pixels; None if no disc of a plausible size was found."""
        discs = [lesion.area for lesion in self.prediction.lesions if is_disc(lesion.name)]
        # A detector's box bounds the disc.
        area = max(discs, default=0) * (1 if self.prediction.boxes is None else math.pi / 4)
        share = 2 * math.sqrt(area / math.pi) / self.retina_diameter
        return area if _PLAUSIBLE_DISC[0] <= share <= _PLAUSIBLE_DISC[1] else None


@dataclasses.dataclass(frozen=True)
class Model:
    predictor: Predictor | Ensemble

    @property
    def classes(self) -> tuple[str, ...]:
        return self.predictor.card.classes

    def __call__(self, photo: str | os.PathLike[str] | Image.Image | np.ndarray) -> Result:
        """Takes a path, a PIL image, or an RGB or RGBA array of uint8, uint16 or floats up to 1.

        Raises:
            NoRetinaError: if the picture is blank, grey-scale or not of a retina.
            DrjaxError: if it can't be read.
        """
        pixels = (
            read_photo(Path(photo)) if isinstance(photo, str | os.PathLike) else as_photo(photo)
        )
        retina = find_retina(pixels)
        return Result(self.classes, self.predictor(pixels, retina), retina.diameter)


def read_photo(path: Path) -> Rgb:
    return decode_photo(read_file(path), path.name)
