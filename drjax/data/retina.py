"""Finds the retina in a photo, and evens out its lighting."""

from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt8

from drjax.data.images import Rgb
from drjax.errors import DrjaxError

Window = tuple[slice, slice]

# ImageNet's mean colour, which `normalise` turns into zero.
FLAT_COLOUR = (124, 116, 104)

_THUMBNAIL = 600
_LEAST_DIAMETER = 96
_LEAST_RIM_POINTS = 100
_LEAST_BRIGHTNESS = 16
_LEAST_KEPT = 0.96
# The rim is sharp, so it is an edge at each of these shares of the retina's brightness.
_LIT_SHARES = (0.08, 0.16, 0.3)
_LIGHT_CELL = 8


class NoRetinaError(DrjaxError):
    """The picture is not a colour fundus photo. The message says what it is instead."""

    def __init__(self, cause: str, name: str = "") -> None:
        self.cause = cause
        super().__init__(f"No retina was found{name and f' in {name}'}: {cause}.")


class Retina(NamedTuple):
    """A photo's field of view, in the photo's pixels.

    Attributes:
        outline: convex, as (x, y) points.
        diameter: of the whole circle, though the frame may clip it.
        has_rim: whether a round edge was seen. Without one, the diameter is a guess.
    """

    outline: Float[np.ndarray, "points 2"]
    diameter: float
    has_rim: bool = True

    @property
    def window(self) -> Window:
        (left, top), (right, bottom) = np.floor(self.outline.min(0)), np.ceil(self.outline.max(0))
        return slice(int(top), int(bottom)), slice(int(left), int(right))

    def mask(self, size: tuple[int, int]) -> Bool[np.ndarray, "height width"]:
        """Returns the retina's inside, with `window` resized to `size`."""
        rows, columns = self.window
        stretch = size[1] / (columns.stop - columns.start), size[0] / (rows.stop - rows.start)
        points = (self.outline - (columns.start, rows.start)) * stretch - 0.5
        canvas = np.zeros(size, np.uint8)
        cv2.fillConvexPoly(canvas, points.round().astype(np.int32), (1,))
        return canvas.view(bool)


def find_retina(photo: Rgb) -> Retina:
    """Finds the convex hull of the largest region unlike the border, within its rim's circle.

    A hull keeps dark haemorrhages inside, and the largest region leaves date stamps out. The circle
    leaves out the camera's notch and glare, and has the right diameter though the top and bottom
    may be clipped. With no rim in sight, the diameter is that of the circle round the hull.
    """
    if min(photo.shape[:2]) < max(8, max(photo.shape[:2]) / 20):
        raise NoRetinaError("the picture is too narrow")
    step = -(-max(photo.shape[:2]) // _THUMBNAIL)
    small = cv2.medianBlur(np.ascontiguousarray(photo[step // 2 :: step, step // 2 :: step]), 3)
    contrast = _contrast_to_border(small)
    bright = np.percentile(contrast[::4, ::4], 98)
    edges = [_largest_edge(contrast > max(7, share * bright)) for share in _LIT_SHARES]
    if not len(edges[0]):
        raise NoRetinaError("the frame is blank")
    if contrast.max() <= _LEAST_BRIGHTNESS:
        raise NoRetinaError("the picture is almost black, as 12 bits in a 16-bit file would be")
    hull = cv2.convexHull(edges[0])
    # From the centres of the thumbnail's pixels to their corners in the photo.
    corners = (hull + np.array([[0, 0], [0, 1], [1, 0], [1, 1]])).reshape(-1, 2) * step
    outline = cv2.convexHull(corners.clip(0, photo.shape[1::-1]).astype(np.float32))
    radius = cv2.minEnclosingCircle(outline)[1]
    rim = _fit_rim(np.concatenate(edges) + 0.5, small.shape[1::-1], radius / step)
    _check_colours(small, hull, has_rim=rim is not None)
    if rim is not None:
        centre, rim_radius = rim[0] * step, (rim[1] + 0.5) * step
        angles = np.linspace(0, 2 * np.pi, 180, endpoint=False)
        circle = centre + rim_radius * np.stack([np.cos(angles), np.sin(angles)], -1)
        area, within = cv2.intersectConvexConvex(outline, circle.astype(np.float32))
        # A circle that fits part of an oval, as in a stretched photo, would cut off the rest.
        if area > _LEAST_KEPT * cv2.contourArea(outline):
            outline, radius = within, rim_radius
    if 2 * radius < _LEAST_DIAMETER:
        raise NoRetinaError(f"the lit part is under {_LEAST_DIAMETER} pixels across")
    if cv2.contourArea(outline) < radius**2:
        raise NoRetinaError("the lit part is not round")
    return Retina(outline[:, 0].clip(0, photo.shape[1::-1]), float(2 * radius), rim is not None)


def light_divisor[Light: (np.ndarray, Array)](light: Light, by_channel: float) -> Light:
    """Returns the brightness that contrast is relative to: the channels' mean, or partly each's."""
    return by_channel * light + (1 - by_channel) * light.mean(-1, keepdims=True)


def flatten_light(
    image: Rgb, inside: Bool[np.ndarray, "height width"], sigma: float, by_channel: float = 0.0
) -> Rgb:
    """Returns each pixel's difference from its surroundings, relative to their brightness.

    The surroundings are a Gaussian average over the retina alone, so its rim casts no shadow.
    No difference, and all outside, is `FLAT_COLOUR`; a difference of 100% is 128 levels.
    """
    # The outermost pixels mix retina and border.
    core = cv2.erode(inside.view(np.uint8), np.ones((7, 7), np.uint8), borderValue=(0,))
    size = image.shape[1::-1]
    cells = tuple(max(1, side // _LIGHT_CELL) for side in size)

    def blurred(x: np.ndarray) -> np.ndarray:
        small = cv2.resize(x, cells, interpolation=cv2.INTER_AREA).astype(np.float32)
        return cv2.GaussianBlur(small, (0, 0), sigma / _LIGHT_CELL, borderType=cv2.BORDER_CONSTANT)

    weight = blurred(core * 255)[..., None] / 255
    light = blurred(cv2.bitwise_and(image, image, mask=core)) / np.maximum(weight, 1e-3)
    gain = 128 / np.maximum(light_divisor(light, by_channel), 8)
    offset = np.array(FLAT_COLOUR, np.float32) - gain * light
    scaled = cv2.multiply(image, cv2.resize(gain, size), dtype=cv2.CV_32F)
    flat = cv2.add(scaled, cv2.resize(offset, size), dtype=cv2.CV_8U)
    return cv2.copyTo(flat, core, np.tile(np.array(FLAT_COLOUR, np.uint8), (*core.shape, 1)))


def _largest_edge(lit: Bool[np.ndarray, "height width"]) -> Int[np.ndarray, "points 2"]:
    parts = cv2.morphologyEx(lit.view(np.uint8), cv2.MORPH_OPEN, np.ones((5, 5), np.uint8))
    edges, _ = cv2.findContours(parts, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    return max(edges, key=cv2.contourArea, default=np.zeros((0, 1, 2), np.int32))[:, 0]


def _fit_rim(
    points: Float[np.ndarray, "points 2"], size: tuple[int, ...], enclosing: float
) -> tuple[Float[np.ndarray, " 2"], float] | None:
    """Fits the centre and radius that most edge points agree on, if enough do, by RANSAC."""
    points = points[((points > 1) & (points < np.subtract(size, 1))).all(1)]
    if len(points) < _LEAST_RIM_POINTS:
        return None
    # A circle is linear in (2x, 2y, 1): x² + y² = 2x a + 2y b + (r² - a² - b²).
    terms, squares = np.insert(2 * points, 2, 1, axis=1), np.square(points).sum(1)

    def through(chosen: Int[np.ndarray, "circles points"]) -> tuple[np.ndarray, np.ndarray]:
        fit = (np.linalg.pinv(terms[chosen]) @ squares[chosen][..., None])[..., 0]
        return fit[:, :2], np.sqrt(np.abs(fit[:, 2] + np.square(fit[:, :2]).sum(1)))

    centres, radii = through(np.random.default_rng(0).integers(len(points), size=(100, 3)))
    distances = np.hypot(*(points.T[:, None] - centres.T[..., None]))
    agreeing = (np.abs(distances - radii[:, None]) < 1.5) & (abs(radii / enclosing - 0.9) < 0.15)[
        :, None
    ]
    best = np.flatnonzero(agreeing[agreeing.sum(1).argmax()])
    if len(best) < max(_LEAST_RIM_POINTS, 0.3 * len(points)):
        return None
    centres, radii = through(best[None])
    return centres[0], radii[0]


def _contrast_to_border(small: Rgb) -> UInt8[np.ndarray, "height width"]:
    """Measures the distance from black, and from any corner's colour that a retina lacks."""
    corners = {tuple(colour) for colour in small[[0, 0, -1, -1], [0, -1, 0, -1]].tolist()}
    borders = {c for c in corners if c[0] <= 30 or c[0] - c[2] <= 12} | {(0, 0, 0)}
    differences = (cv2.absdiff(small, np.array([*colour, 0], float)) for colour in borders)
    return np.minimum.reduce([np.maximum.reduce(cv2.split(each)) for each in differences])


def _check_colours(small: Rgb, hull: np.ndarray, has_rim: bool) -> None:
    inside = cv2.fillConvexPoly(np.zeros(small.shape[:2], np.uint8), hull, (1,))
    inside = cv2.erode(inside, np.ones((5, 5), np.uint8))
    means, deviations = cv2.meanStdDev(cv2.blur(small, (5, 5)), mask=inside)
    red, green, blue = means.ravel()
    if deviations.max() < 1:
        raise NoRetinaError("the frame is blank")
    if max(abs(red - green), abs(red - blue)) < 1.5:
        raise NoRetinaError("the picture is grey-scale")
    # Without a rim, only a deep red tells a retina from paper or skin.
    if red < (1 if has_rim else 1.5) * blue or red < 0.8 * green:
        raise NoRetinaError("the picture does not have a retina's colours")
