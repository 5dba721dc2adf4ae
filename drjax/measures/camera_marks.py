"""Finds camera marks: dust and reflections, which a model marks at one place in different eyes."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Bool, Float, Int
from pydantic import PositiveFloat, PositiveInt, TypeAdapter
from pydantic.dataclasses import dataclass
from scipy.spatial import KDTree
from scipy.special import pdtrc

from drjax._io.files import read_file, write_json
from drjax.config import CHECKED
from drjax.data.images import Rgb, Size
from drjax.errors import DrjaxError
from drjax.recipes import as_json, explain

FILE = "camera_marks.json"
LEAST_EYES = 4

# A mark's centre wanders by this share of the photo's longer side, and by a part of its own width.
_WANDER, _WANDER_OF_WIDTH = 0.002, 0.15
# Its area varies by up to this factor, with the light and with what lies behind it.
_AREA_FACTOR = 5
# No mark covers more of the photo. Larger regions share a centre merely by being large.
_LARGEST = 0.01
# Lesions are counted this many times further out, to see how often they would coincide by chance.
_NEIGHBOURHOOD = 8
# At most this share of a camera's sets of photos would get a mark from lesions that coincide.
_CHANCE = 0.01
_THUMBNAIL, _PATCH_REACH, _LEAST_HOLE = 320, 24, 4
_SAME_EYE = 0.35

# Rows of x, y and area, in the photo's pixels.
Spots = Float[np.ndarray, "spots 3"]


@dataclass(config=CHECKED, frozen=True)
class CameraMark:
    """A mark in the photos of this width and height, with its centre and area in their pixels.

    Attributes:
        photos: the number of photos that it was found in.
    """

    width: PositiveInt
    height: PositiveInt
    x: float
    y: float
    area: PositiveFloat
    photos: PositiveInt

    @property
    def radius(self) -> float:
        """A lesion whose centre is within this many pixels can be this mark."""
        return float(_radius(self.area, (self.height, self.width)))

    def covers(self, spots: Spots, reach: float = 1) -> Bool[np.ndarray, " spots"]:
        """Says which spots are of about this size, and within `reach` times the radius."""
        x, y, area = spots.T
        is_as_large = np.abs(np.log(area / self.area)) <= math.log(_AREA_FACTOR)
        is_as_large &= area <= _LARGEST * self.width * self.height
        return is_as_large & (np.hypot(x - self.x, y - self.y) <= reach * self.radius)


class Sighting(NamedTuple):
    """The lesions that a model marked in one photo.

    Attributes:
        read_thumbnail: returns what `thumbnail` made of the photo.
    """

    size: Size
    spots: Spots
    read_thumbnail: Callable[[], bytes]


def thumbnail(photo: Rgb) -> bytes:
    """Returns a small JPEG of the vessels, by which two shots of one eye are recognised."""
    step = max(1, max(photo.shape) // (3 * _THUMBNAIL))
    green = np.ascontiguousarray(photo[::step, ::step, 1])
    size = [max(1, round(side * _THUMBNAIL / max(green.shape))) for side in green.shape[::-1]]
    small = cv2.resize(green, size, interpolation=cv2.INTER_AREA)
    return cv2.imencode(".jpg", small, (cv2.IMWRITE_JPEG_QUALITY, 95))[1].tobytes()


def find_marks(sightings: Sequence[Sighting]) -> list[CameraMark]:
    """Returns the marks of each camera. Photos of one size are taken to share a camera."""
    by_size = defaultdict(list)
    for sighting in sightings:
        by_size[sighting.size].append(sighting)
    return [mark for size in sorted(by_size) for mark in _marks_of_one_camera(by_size[size])]


def at_marks(spots: Spots, size: Size, marks: Sequence[CameraMark]) -> Bool[np.ndarray, " spots"]:
    """Says which spots of a photo of this size are among the marks."""
    covered = np.zeros(len(spots), bool)
    for mark in marks:
        if (mark.height, mark.width) == size:
            covered |= mark.covers(spots)
    return covered


def write_marks(path: Path, marks: Sequence[CameraMark]) -> None:
    write_json(path, list(map(as_json, marks)))


def read_marks(source: str | Path) -> list[CameraMark]:
    """Reads a file of marks, or the one in a folder of results."""
    path = Path(source) / FILE if Path(source).is_dir() else Path(source)
    try:
        return TypeAdapter(list[CameraMark]).validate_json(read_file(path))
    except ValueError as error:
        raise DrjaxError(f"{path} is no {FILE} of drjax predict: {explain(error)}") from error


def _radius(area: float | Float[np.ndarray, " spots"], size: Size) -> Float[np.ndarray, "..."]:
    return _WANDER * max(size) + _WANDER_OF_WIDTH * np.sqrt(np.asarray(area))


def _marks_of_one_camera(sightings: Sequence[Sighting]) -> Iterator[CameraMark]:
    if len(sightings) < LEAST_EYES:
        return
    height, width = sightings[0].size
    spots = np.concatenate([each.spots for each in sightings])
    photo_of = np.repeat(np.arange(len(sightings)), [len(each.spots) for each in sightings])
    tree, is_free = KDTree(spots[:, :2]), np.ones(len(spots), bool)

    def near(mark: CameraMark, reach: float = 1) -> Int[np.ndarray, " spots"]:
        found = np.array(tree.query_ball_point((mark.x, mark.y), reach * mark.radius), int)
        return np.sort(found[mark.covers(spots[found], reach)])

    def mark_of(members: Int[np.ndarray, " spots"]) -> CameraMark:
        x, y, area = np.median(spots[members], axis=0).round(1).tolist()
        return CameraMark(width, height, x, y, area, len(set(photo_of[members].tolist())))

    radii = _radius(spots[:, 2], (height, width))
    crowds = tree.query_ball_point(spots[:, :2], radii, return_length=True)
    wider = tree.query_ball_point(spots[:, :2], _NEIGHBOURHOOD * radii, return_length=True)
    # Most crowds are plainly chance, and testing them one by one would take long.
    is_likely = (crowds >= LEAST_EYES) & (pdtrc(crowds - 2, wider / _NEIGHBOURHOOD**2) < _CHANCE)
    seeds = np.flatnonzero(is_likely & (spots[:, 2] <= _LARGEST * height * width))
    for seed in seeds[np.lexsort((*spots[seeds].T, -crowds[seeds]))]:
        if not is_free[seed]:
            continue
        members = near(mark_of(near(mark_of(np.array([seed])))))
        if not (members.size and is_free[members].all()):
            continue
        mark = mark_of(members)
        # One more, since an empty neighbourhood does not prove that lesions never lie there.
        others = 1 + len(np.setdiff1d(near(mark, _NEIGHBOURHOOD), members))
        by_chance = others / (_NEIGHBOURHOOD**2 - 1)
        needed = _eyes_needed(by_chance, tries=len(spots))
        shots = [sightings[index] for index in np.unique(photo_of[members])]
        if len(shots) >= needed:
            is_free[members] = False
            if _has_eyes(needed, shots, mark):
                yield mark


def _eyes_needed(by_chance: float, tries: int) -> int:
    """Returns how many must coincide, where a spot has `by_chance` others beside it on average."""
    # Beside the spot itself, the others follow a Poisson distribution.
    return next(n for n in itertools.count(LEAST_EYES) if pdtrc(n - 2, by_chance) * tries < _CHANCE)


def _has_eyes(needed: int, shots: Sequence[Sighting], mark: CameraMark) -> bool:
    """Says whether these photos are of that many eyes.

    If a true lesion lies at one place in two shots, then so do the vessels round it.
    """
    seen: list[Float[np.ndarray, " pixels"]] = []
    eyes = 0
    for shot in shots:
        own = _surroundings(shot, mark)
        eyes += bool(own.any()) and all(own @ other < _SAME_EYE for other in seen)
        if eyes == needed:
            return True
        seen.append(own)
    return False


def _surroundings(shot: Sighting, mark: CameraMark) -> Float[np.ndarray, " pixels"]:
    """Returns the fine pattern round a mark, without the mark, as a vector of length 1 or 0."""
    small = cv2.imdecode(np.frombuffer(shot.read_thumbnail(), np.uint8), cv2.IMREAD_GRAYSCALE)
    assert small is not None
    levels, scale = np.log(small.astype(np.float32) + 4), _THUMBNAIL / max(shot.size)
    pattern = cv2.GaussianBlur(levels, (0, 0), 1) - cv2.GaussianBlur(levels, (0, 0), 2.5)
    # The rim lies at one place in every photo, and would outweigh the vessels.
    is_lit = small > 0.25 * np.median(small[small >= small.mean()])
    pattern *= cv2.erode(is_lit.view(np.uint8), np.ones((13, 13), np.uint8))
    rows, columns = np.indices(small.shape) + 0.5
    distance = np.hypot(columns - mark.x * scale, rows - mark.y * scale)
    hole = _LEAST_HOLE + math.sqrt(mark.area) * scale
    ring = pattern[(distance > hole) & (distance < hole + _PATCH_REACH)]
    return ring / max(np.linalg.norm(ring), 1e-12)
