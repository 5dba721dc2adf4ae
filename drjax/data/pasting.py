"""Copies lesions from one retina onto another, so that a few photos show them in many settings."""

from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Float, Int, UInt8

from drjax.data.images import Coverage, Rgb
from drjax.data.retina import FLAT_COLOUR

_HALO = 4  # Pixels round a mask that come along, since a lesion fades out past its outline.
_LARGEST = 96
_TRIES = 4


class Cutout(NamedTuple):
    """A lesion with its halo. `difference` is from the colour round it."""

    difference: Float[np.ndarray, "height width 3"]
    opacity: Float[np.ndarray, "height width"]
    masks: UInt8[np.ndarray, "height width classes"]


def cut_out(image: Rgb, masks: Coverage, plane: int) -> list[Cutout]:
    """The lesions of one class. Those whose halos touch stay together."""
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * _HALO + 1,) * 2)
    grown = cv2.dilate((masks[plane] > 0).view(np.uint8), disc)
    _, groups, boxes, _ = cv2.connectedComponentsWithStats(grown)
    cutouts = []
    for group, (left, top, width, height, _) in enumerate(boxes[1:], 1):
        if max(width, height) > _LARGEST or min(left, top) < _HALO:
            continue
        window = np.s_[top - _HALO : top + height + _HALO, left - _HALO : left + width + _HALO]
        opacity = cv2.GaussianBlur((groups[window] == group).astype(np.float32), (0, 0), 1.2)
        difference = image[window] - _colour_round(image[window], opacity)
        own = np.moveaxis(masks[:, *window], 0, -1) * (opacity > 0.5)[..., None]
        cutouts.append(Cutout(difference, opacity, own))
    return cutouts


def paste(
    cutout: Cutout,
    image: Rgb,
    masks: Coverage,
    within: Int[np.ndarray, "2 2"],
    rng: np.random.Generator,
) -> None:
    """Blends a turned and faded copy into a free place, if one is found. Works in place.

    Args:
        within: the first and the last (row, column) for the copy's centre.
    """
    difference, opacity, own = _turned(cutout, rng)
    size = np.array(opacity.shape)
    for _ in range(_TRIES):
        corner = rng.integers(*within) - size // 2
        if (corner < 0).any() or (corner + size > image.shape[:2]).any():
            continue
        window = tuple(map(slice, corner, corner + size))
        place = image[window]
        is_outside = (place == FLAT_COLOUR).all(-1).mean() > 0.2
        if is_outside or masks[:, *window][:, opacity > 0.1].any():
            continue
        copy = _colour_round(place, opacity) + difference * rng.uniform(0.65, 1.2)
        place[:] = (place + opacity[..., None] * (copy - place)).round().clip(0, 255)
        masks[:, *window] |= np.moveaxis(own, -1, 0)
        return


def _turned(cutout: Cutout, rng: np.random.Generator) -> Cutout:
    """Without resampling small lesions, whose sharpness is much of what marks them."""
    turns, mirror = int(rng.integers(4)), rng.choice([-1, 1])
    return Cutout(*(np.rot90(part, turns)[::mirror] for part in cutout))


def _colour_round(
    image: Rgb, opacity: Float[np.ndarray, "height width"]
) -> Float[np.ndarray, " 3"]:
    return np.median(image[(opacity > 0.02) & (opacity < 0.7)], axis=0).astype(np.float32)
