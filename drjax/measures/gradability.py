"""Says why a picture's lesions can't be counted. docs/predict.md has how the limits were set."""

from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Bool, Float

from drjax.data.images import Rgb
from drjax.data.retina import Retina
from drjax.errors import DrjaxError

# Vessels are measured on the retina at this diameter, where the thinnest are a pixel wide.
_DIAMETER = 568
_THUMBNAIL = 160
# The least size is a share of the diameter that the model trained at, or of the usual one if less.
_LEAST_SIZE, _USUAL_DIAMETER = 0.42, 1136
_LEAST_BRIGHTNESS = 17
_LEAST_SHARPNESS = 0.35
_LEAST_VESSELS, _LEAST_BRANCHING = 4, 0.04
# In levels. A step of one level makes a line of 0.25.
_LEAST_CONTRAST = 0.4
_MOST_HUE_SPREAD, _MOST_GREYNESS, _DEEP_RED = 0.36, 0.6, 2
_NO_FUNDUS = "it does not look like a fundus photo"
_UNKNOWN_FIELD = "its field is not that of a fundus camera"

Plane = Float[np.ndarray, "rows columns"]


class UngradableError(DrjaxError):
    """The picture's lesions can't be counted. The message says why."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"It can't be graded: {cause}.")


class Vessels(NamedTuple):
    """What the dark lines in a retina are like.

    Attributes:
        long: how many are long.
        branching: how strong the fainter lines are, as a share of the strongest.
        sharpness: their curvature at a fine scale over that at a coarse one, which blur lowers.
        greyness: their contrast in red over that in green. Blood absorbs little red.
    """

    long: int
    branching: float
    sharpness: float
    greyness: float


def fault_of_picture(photo: Rgb, retina: Retina, model_diameter: float | None) -> str | None:
    """Returns the cause that shows before a network has run, if there is one."""
    colours = _colours(photo, retina)
    red, green, blue = colours.mean(0)
    if _holds_two_eyes(photo, retina):
        return "it holds two retinas, and each needs a file of its own"
    if colours.mean() < _LEAST_BRIGHTNESS:
        return "it is too dark"
    if np.log((colours[:, 0] + 4) / (colours[:, 1] + 4)).std() > _MOST_HUE_SPREAD:
        return _NO_FUNDUS
    # Laser scanners light the eye in red and green alone.
    if not retina.has_rim and blue < 0.05 * green and green > 0.55 * red:
        return f"{_UNKNOWN_FIELD}, but looks like a widefield scan"
    least = _LEAST_SIZE * min(model_diameter or 0, _USUAL_DIAMETER)
    if retina.diameter < least:
        return f"its retina is {retina.diameter:.0f} pixels across, and the model needs {least:.0f}"
    vessels = measure_vessels(photo, retina)
    if vessels.long < _LEAST_VESSELS or vessels.branching < _LEAST_BRANCHING:
        return f"it shows no vessels, so it is very blurred or {_NO_FUNDUS}"
    # Dust and shadows are grey too, so a deep red picture passes.
    if vessels.greyness > _MOST_GREYNESS and red < _DEEP_RED * blue:
        return _NO_FUNDUS
    return "it is too blurred" if vessels.sharpness < _LEAST_SHARPNESS else None


def fault_without_disc(photo: Rgb, retina: Retina, *, was_sought: bool) -> str | None:
    """Returns the cause, if any, for a picture in which the model marked no optic disc."""
    red, _, blue = _colours(photo, retina).mean(0)
    if red < _DEEP_RED * blue and (was_sought or not retina.has_rim):
        return _NO_FUNDUS
    if was_sought and not retina.has_rim:
        return f"{_UNKNOWN_FIELD}: it shows neither a rim nor an optic disc to set the scale by"
    return None


def measure_vessels(photo: Rgb, retina: Retina) -> Vessels:
    green = cv2.extractChannel(photo[retina.window], 1)
    scale = min(1, _DIAMETER / retina.diameter)
    green = cv2.resize(green, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    # The rim is a stronger edge than any vessel.
    margin = np.ones((1 + 2 * round(0.021 * scale * retina.diameter),) * 2, np.uint8)
    inside = cv2.erode(retina.mask(green.shape).view(np.uint8), margin, borderValue=(0,)).view(bool)
    # In logarithms, a vessel has the same contrast in any light.
    levels = np.log(green + np.float32(4))
    total, stretch, shear = _curvatures(levels, 1.5)
    direction = cv2.magnitude(stretch, shear)
    lines = np.minimum(total, direction) * inside
    faint, clear, strong, strongest = np.percentile(lines[inside][::3], (88, 92, 97, 99.5))
    if strong <= 0:
        return Vessels(0, 0, 0, 0)
    on = np.nonzero(lines >= strong)

    def across(plane: Plane, sigma: float) -> float:
        own_total, own_stretch, own_shear = (part[on] for part in _curvatures(plane, sigma))
        turned = (own_stretch * stretch[on] + own_shear * shear[on]) / direction[on]
        return float(np.mean(own_total + turned))

    # In a very blurred picture, the steps from one level to the next are the only lines.
    count = _long_lines((lines > clear) & (lines * (green + np.float32(4)) > _LEAST_CONTRAST))
    red = cv2.resize(photo[retina.window], green.shape[::-1])[..., 0]
    fine, coarse = across(levels, 1), max(across(levels, 3), 1e-6)
    in_red = across(np.log(red + np.float32(4)), 3)
    return Vessels(count, float(faint / strongest), fine / coarse, in_red / coarse)


def _curvatures(levels: Plane, sigma: float) -> tuple[Plane, Plane, Plane]:
    """Returns the Hessian at a scale as xx + yy, xx - yy and 2 xy, each times sigma squared."""
    smooth = cv2.GaussianBlur(levels, (0, 0), sigma) * np.float32(sigma**2)
    xx, yy = cv2.Sobel(smooth, -1, 2, 0, ksize=1), cv2.Sobel(smooth, -1, 0, 2, ksize=1)
    return xx + yy, xx - yy, cv2.Sobel(smooth, -1, 1, 1, ksize=3, scale=0.5)


def _long_lines(lines: Bool[np.ndarray, "rows columns"]) -> int:
    boxes = cv2.connectedComponentsWithStats(lines.view(np.uint8))[2][1:]
    lengths = np.hypot(boxes[:, cv2.CC_STAT_WIDTH], boxes[:, cv2.CC_STAT_HEIGHT])
    return int(np.count_nonzero(lengths > 0.08 * max(lines.shape)))


def _colours(photo: Rgb, retina: Retina) -> Float[np.ndarray, "pixels 3"]:
    """Returns the colours of evenly spread pixels of the retina."""
    step = max(1, round(retina.diameter / _THUMBNAIL))
    small = photo[retina.window][step // 2 :: step, step // 2 :: step]
    return small[retina.mask(small.shape[:2])].astype(np.float32)


def _holds_two_eyes(photo: Rgb, retina: Retina) -> bool:
    """Looks for a second wide, red region, apart from the retina or joined to it by a waist."""
    step = max(1, max(photo.shape[:2]) // (2 * _THUMBNAIL))
    small = photo[::step, ::step].astype(np.int16)
    redness = small[..., 0] - small[..., 2]
    is_red = np.pad(redness > max(4, 0.15 * np.percentile(redness, 95)), 1).view(np.uint8)
    edges, _ = cv2.findContours(is_red, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    filled = cv2.drawContours(np.zeros_like(is_red), edges, -1, (1,), cv2.FILLED)
    depth = cv2.distanceTransform(filled, cv2.DIST_L2, 5)
    centres = cv2.connectedComponentsWithStats((depth > 0.6 * depth.max()).view(np.uint8))[3][1:]
    outline = retina.outline.astype(np.float32)
    within = [
        cv2.pointPolygonTest(outline, centre.tolist(), False) > 0 for centre in centres * step
    ]
    # Within a rim, two regions are one retina with a shadow across it.
    return len(centres) > 1 and not (retina.has_rim and all(within))
