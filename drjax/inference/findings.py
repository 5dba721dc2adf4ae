"""What a model finds in a photo: masks, and a list of lesions."""

import base64
import dataclasses
import functools
import zlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
from jaxtyping import Bool, Float

from drjax.classes import CLASSES, kind, lesion_classes
from drjax.data.images import Masks
from drjax.measures.camera_marks import CameraMark, Spots, at_marks
from drjax.tasks.detection import Boxes

Probabilities = Float[np.ndarray, "classes height width"]


class Lesion(NamedTuple):
    """An 8-connected region of a mask, or a detector's box. The optic disc is one too.

    Positions are in pixels from the photo's top left corner, as a viewer shows it.
    """

    name: str  # The class's name.
    x: float
    y: float
    box: tuple[int, int, int, int]  # Left, top, right and bottom; the last two lie just outside.
    area: int
    confidence: float

    @property
    def id(self) -> str:
        """The class and the box, by which a review knows this lesion."""
        return " ".join(map(str, (self.name, *self.box)))

    @property
    def window(self) -> tuple[slice, slice]:
        """The box, as an index into a mask."""
        left, top, right, bottom = self.box
        return slice(top, bottom), slice(left, right)


@dataclasses.dataclass(frozen=True)
class Prediction:
    """What a model finds in a photo. Its probabilities are large, so they are made on request.

    Attributes:
        boxes: all of a detector's, also those under its thresholds.
        are_boxes: whether the lesions are boxes, which may overlap.
        pixel_area: how many of the photo's pixels make one of the network's.
        camera_marks: what was taken out of `masks` and `lesions`. The probabilities keep it.
    """

    masks: Masks
    make_probabilities: Callable[[], Probabilities]
    lesions: Sequence[Lesion] = ()
    boxes: Boxes | None = None
    are_boxes: bool = False
    pixel_area: float = 1.0
    camera_marks: Sequence[Lesion] = ()

    @functools.cached_property
    def probabilities(self) -> Probabilities:
        return self.make_probabilities()

    def pixels_of(self, lesion: Lesion, classes: Sequence[str]) -> Bool[np.ndarray, "rows columns"]:
        """Returns a lesion's pixels within its box, into whose corners others may reach."""
        part = np.ascontiguousarray(self.masks[classes.index(lesion.name)][lesion.window])
        # A box seldom holds any other region, and labelling thousands of them is slow.
        if np.count_nonzero(part) == lesion.area:
            return part
        _, labels, boxes, _ = cv2.connectedComponentsWithStats(part.view(np.uint8))
        return labels == 1 + np.argmax(boxes[1:, cv2.CC_STAT_WIDTH] * boxes[1:, cv2.CC_STAT_HEIGHT])

    def without(self, marks: Sequence[CameraMark], classes: Sequence[str]) -> Prediction:
        """Returns this prediction without the lesions that are camera marks."""
        size = self.masks.shape[1], self.masks.shape[2]
        if not (dropped := among_marks(self.lesions, size, marks)):
            return self
        return dataclasses.replace(self.dropping(dropped, classes), camera_marks=dropped)

    def dropping(self, dropped: Sequence[Lesion], classes: Sequence[str]) -> Prediction:
        """Returns this prediction with these of its lesions taken out of the masks and the list."""
        if not dropped:
            return self
        masks, gone = self.masks.copy(), set(dropped)
        kept = [each for each in self.lesions if each not in gone]
        for lesion in dropped:
            masks[classes.index(lesion.name)][lesion.window] &= ~self.pixels_of(lesion, classes)
        for lesion in kept if self.are_boxes else ():
            masks[classes.index(lesion.name)][lesion.window] = True
        return dataclasses.replace(self, masks=masks, lesions=kept)

    def packed(self) -> dict[str, Any]:
        """Returns the masks and lesions as a few kilobytes of JSON values."""
        gaps = np.diff(np.flatnonzero(self.masks), prepend=0).astype("<i8")
        return {
            "shape": self.masks.shape,
            "pixels": base64.b64encode(zlib.compress(gaps.tobytes(), 1)).decode(),
            "lesions": self.lesions,
            "are_boxes": self.are_boxes,
        }

    @classmethod
    def unpacked(cls, packed: dict[str, Any]) -> Prediction:
        """Undoes `packed`. The masks stand in for the probabilities."""
        masks = np.zeros(packed["shape"], bool)
        gaps = np.frombuffer(zlib.decompress(base64.b64decode(packed["pixels"])), "<i8")
        masks.ravel()[gaps.cumsum()] = True
        as_probabilities = functools.partial(masks.astype, np.float32)
        return cls(masks, as_probabilities, lesions_in(packed), are_boxes=packed["are_boxes"])


def lesions_in(packed: dict[str, Any]) -> list[Lesion]:
    """Returns the lesions of a packed prediction, without making its masks."""
    return [Lesion(name, x, y, tuple(box), *rest) for name, x, y, box, *rest in packed["lesions"]]


def spots_of(lesions: Sequence[Lesion]) -> Spots:
    """Returns the places and sizes of the lesions that could be camera marks."""
    rows = [(each.x, each.y, each.area) for each in filter(_may_be_mark, lesions)]
    return np.array(rows, float).reshape(-1, 3)


def among_marks(
    lesions: Sequence[Lesion], size: tuple[int, int], marks: Sequence[CameraMark]
) -> list[Lesion]:
    """Returns the lesions of a photo of this size that are camera marks."""
    candidates = list(filter(_may_be_mark, lesions))
    return [candidates[i] for i in np.flatnonzero(at_marks(spots_of(candidates), size, marks))]


def _may_be_mark(lesion: Lesion) -> bool:
    # The optic disc lies at one place in every eye, and so may a user's own class.
    return kind(lesion.name) in lesion_classes(CLASSES)
