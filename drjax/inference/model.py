"""What `drjax.load` returns: a model that takes photos as users have them."""

import dataclasses
import functools
import logging
import math
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import cv2
import flax.linen as nn
import jax
import numpy as np
from jaxtyping import ArrayLike, Bool, Float, Float32
from PIL import Image

from drjax._io.threads import in_threads
from drjax.classes import is_disc
from drjax.data.augment import normalise
from drjax.data.images import Rgb, as_photo, read_photo
from drjax.data.retina import NoRetinaError, Retina, find_retina
from drjax.data.views import View
from drjax.errors import DrjaxError
from drjax.inference.ensemble import Ensemble
from drjax.inference.findings import Lesion, Prediction
from drjax.inference.postprocessing import restore_logits
from drjax.inference.predictor import Predictor
from drjax.measures.camera_marks import CameraMark
from drjax.measures.gradability import UngradableError, fault_of_picture, fault_without_disc
from drjax.models.pretrained import Variables
from drjax.tasks.base import Task

_log = logging.getLogger(__name__)

Photo = str | os.PathLike[str] | Image.Image | np.ndarray

# A whole disc's diameter as a share of the retina's, with room for fields of 25 to 60 degrees.
_PLAUSIBLE_DISC = (0.08, 0.3)
# A network stops marking a little short of the edge, so this share of the diameter counts as it.
_NEAR_THE_EDGE = 0.01


@dataclasses.dataclass(frozen=True)
class Result:
    """What a model found in one photo. Arrays have the photo's own height and width.

    Attributes:
        ungradable: why the picture's counts can't be trusted, or None if they can.
    """

    classes: tuple[str, ...]
    prediction: Prediction
    retina: Retina
    ungradable: str | None = None

    @property
    def retina_diameter(self) -> float:
        return self.retina.diameter

    @property
    def masks(self) -> dict[str, Bool[np.ndarray, "height width"]]:
        """Each class's mask, by its name."""
        return dict(zip(self.classes, self.prediction.masks, strict=True))

    @property
    def probabilities(self) -> dict[str, Float[np.ndarray, "height width"]]:
        """Each class's probabilities, by its name. They are made on first use."""
        return dict(zip(self.classes, self.prediction.probabilities, strict=True))

    @property
    def lesions(self) -> list[Lesion]:
        """The regions of all classes but the optic disc."""
        return [lesion for lesion in self.prediction.lesions if not is_disc(lesion.name)]

    @property
    def camera_marks(self) -> list[Lesion]:
        """The regions that were left out of `masks` and `lesions` as marks of the camera."""
        return list(self.prediction.camera_marks)

    @property
    def disc(self) -> Lesion | None:
        """The optic disc, or None if none of a plausible size was found."""
        discs = [lesion for lesion in self.prediction.lesions if is_disc(lesion.name)]
        disc = max(discs, key=lambda each: each.area, default=None)
        share = 2 * math.sqrt(self._area(disc) / math.pi) / self.retina.diameter if disc else 0
        return disc if _PLAUSIBLE_DISC[0] <= share <= _PLAUSIBLE_DISC[1] else None

    @functools.cached_property
    def disc_area(self) -> float | None:
        """The optic disc's area in pixels, or None unless all of it is in view."""
        if (disc := self.disc) is None:
            return None
        marked = self.masks[disc.name][disc.window].astype(np.uint8)
        edge = cv2.convexHull(cv2.findNonZero(marked)).reshape(-1, 2) + np.array(disc.box[:2])
        outline = self.retina.outline.astype(np.float32)
        room = min(cv2.pointPolygonTest(outline, point, True) for point in edge.tolist())
        return self._area(disc) if room > _NEAR_THE_EDGE * self.retina.diameter else None

    def without(self, marks: Sequence[CameraMark]) -> Result:
        """Returns this result without the lesions that are these camera marks."""
        return dataclasses.replace(self, prediction=self.prediction.without(marks, self.classes))

    def packed(self) -> dict[str, Any]:
        """Returns all but the probabilities as JSON values."""
        retina = self.retina.outline.tolist(), *self.retina[1:]
        return self.prediction.packed() | {"retina": retina, "ungradable": self.ungradable}

    @classmethod
    def unpacked(cls, packed: dict[str, Any], classes: tuple[str, ...]) -> Result:
        outline, *rest = packed["retina"]
        retina = Retina(np.array(outline), *rest)
        return cls(classes, Prediction.unpacked(packed), retina, packed["ungradable"])

    def _area(self, disc: Lesion) -> float:
        # A detector's box bounds the disc.
        return disc.area * (math.pi / 4 if self.prediction.are_boxes else 1)


class Preprocessed:
    """A photo as a model's network takes it, with the ways between its pixels and the photo's.

    Attributes:
        image: normalised, and ready for `model.module`.
    """

    def __init__(self, view: View, task: Task) -> None:
        self._view, self._task = view, task
        self.image: Float32[np.ndarray, "rows columns 3"] = np.asarray(normalise(view.image))

    def restore(
        self, logits: Float[ArrayLike, "rows columns outputs"]
    ) -> Float32[np.ndarray, "height width outputs"]:
        """Brings the network's logits for `image` to the photo's own size, on the host.

        Outside the part that the network saw, no class has any chance.
        """
        self._task.require_logits("Restoring logits")
        given = np.asarray(logits, np.float32)
        expected = *self.image.shape[:2], len(self._task.head.output_names(self._task.classes))
        if given.shape != expected:
            raise ValueError(f"The logits of this image are {expected}, not {given.shape}.")
        restored = restore_logits(np.moveaxis(given, -1, 0), self._view, self._task.head)
        return np.moveaxis(restored, 0, -1)

    def project(
        self, masks: Bool[ArrayLike, "height width classes"]
    ) -> Float32[np.ndarray, "rows columns classes"]:
        """Returns the share of each of `image`'s pixels that each of the photo's masks covers."""
        given = np.asarray(masks, bool)
        if given.ndim != 3 or given.shape[:2] != self._view.photo_size:
            size = self._view.photo_size
            raise ValueError(f"This photo's masks are {size} by classes, not {given.shape}.")
        shares = [self._view.coverage(mask) for mask in np.moveaxis(given, -1, 0)]
        return np.stack(shares, -1) / np.float32(255)


@dataclasses.dataclass(frozen=True)
class Model:
    """A trained network with its preprocessing and postprocessing, or an ensemble of such.

    A photo is a path, a PIL image, or an RGB or RGBA array of uint8, uint16 or floats up to 1.
    """

    predictor: Predictor | Ensemble
    camera_marks: Sequence[CameraMark] = ()
    min_area: int = 0  # In the photo's pixels.

    @property
    def classes(self) -> tuple[str, ...]:
        """The names of the classes, in the order of the network's outputs."""
        return self.predictor.card.classes

    @property
    def thresholds(self) -> tuple[float, ...]:
        """For each class, the probability over which sigmoids mark a pixel."""
        return self.predictor.card.threshold_of_each_class

    @property
    def module(self) -> nn.Module:
        """The network, which takes the images that `preprocess` makes."""
        return self._only().task.network

    @property
    def variables(self) -> Variables:
        """The network's trained variables, in a tree that is the caller's to change."""
        return jax.tree.map(jax.numpy.array, self._only().variables)

    def __call__(self, photo: Photo) -> Result:
        """Finds the lesions in a photo, and warns if the result is `ungradable`.

        Raises:
            NoRetinaError: if the picture is blank, grey-scale or not of a retina.
            DrjaxError: if it can't be read.
        """
        name = str(photo) if isinstance(photo, str | os.PathLike) else ""
        try:
            result = self.analyse(_pixels(photo), only_gradable=False)
        except NoRetinaError as error:
            raise NoRetinaError(error.cause, name) from error
        if result.ungradable:
            _log.warning("%s can't be graded: %s.", name or "A photo", result.ungradable)
        return result

    def analyse(self, pixels: Rgb, *, only_gradable: bool) -> Result:
        """Finds the lesions in a decoded photo. `only_gradable` may raise `UngradableError`."""
        retina = find_retina(pixels)
        diameters = [member.framing.usual_diameter for member in self.predictor.members]
        fault = fault_of_picture(pixels, retina, min(filter(None, diameters), default=None))
        if fault and only_gradable:
            raise UngradableError(fault)
        found = self.predictor(pixels, retina)
        small = [each for each in found.lesions if each.area < self.min_area]
        found = found.dropping([each for each in small if not is_disc(each.name)], self.classes)
        result = Result(self.classes, found, retina)
        if not (fault or result.disc):
            fault = fault_without_disc(pixels, retina, was_sought=any(map(is_disc, self.classes)))
        if fault and only_gradable:
            raise UngradableError(fault)
        return dataclasses.replace(result, ungradable=fault).without(self.camera_marks)

    def map(self, photos: Iterable[Photo]) -> Iterator[Result]:
        """Yields each photo's result in order, while working on the next ones on all cores."""
        if isinstance(photos, str | os.PathLike) or getattr(photos, "ndim", None) == 3:
            raise DrjaxError("`map` takes a list of photos. For one photo, call the model itself.")
        return in_threads(self, photos, self.predictor.threads)

    def preprocess(self, photo: Photo) -> Preprocessed:
        """Frames a photo as the network was trained to see it."""
        predictor = self._only()
        return Preprocessed(predictor.framing.view(_pixels(photo)), predictor.task)

    def _only(self) -> Predictor:
        if len(self.predictor.members) > 1:
            raise DrjaxError("An ensemble has no single network. Load its models one by one.")
        return self.predictor.members[0]


def _pixels(photo: Photo) -> Rgb:
    if isinstance(photo, str | os.PathLike):
        return read_photo(Path(photo), Path(photo).name)
    return as_photo(photo)
