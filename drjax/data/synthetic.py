"""Seeded drawings of fundus photos. They test the plumbing, and say nothing about accuracy."""

import dataclasses

import cv2
import numpy as np
from jaxtyping import Float

from drjax.classes import CLASSES
from drjax.data.dataset import Dataset, Sample
from drjax.data.images import Masks, Rgb

SIZE = (256, 320)
_RADIUS = 140  # More than half the height: the retina is clipped, as in IDRiD.
_VERSION = 1  # Raise it when the drawing changes, so that caches are rebuilt.
_SEEDS = {"train": range(40), "test": range(1000, 1012)}

Point = Float[np.ndarray, " 2"]


@dataclasses.dataclass(frozen=True)
class _Look:
    count: tuple[int, int]
    radius: tuple[float, float]
    tint: tuple[float, float, float]  # Multiplies the colour underneath.
    blur: float
    lobes: int


_LESIONS = {
    "HE": _Look((2, 6), (4, 8), (0.68, 0.42, 0.5), 0.9, lobes=3),
    "SE": _Look((0, 4), (5, 9), (1.15, 1.75, 3.0), 1.8, lobes=2),
    "EX": _Look((5, 14), (2, 4), (1.3, 2.3, 1.5), 0.5, lobes=3),
    "MA": _Look((6, 16), (1.5, 2.4), (0.75, 0.45, 0.5), 0.5, lobes=1),
}


def draw(seed: int) -> tuple[Rgb, Masks]:
    """Draws a retina with vessels, an optic disc and lesions, and its masks."""
    rng = np.random.default_rng(seed)
    centre = np.array(SIZE[::-1]) / 2
    rows, columns = np.indices(SIZE)
    outwards = np.hypot(columns - centre[0], rows - centre[1]) / _RADIUS
    mottle = cv2.resize(rng.normal(1, 0.04, (8, 10)), SIZE[::-1], interpolation=cv2.INTER_CUBIC)
    fovea = 1 - 0.25 * np.exp(-((outwards / 0.15) ** 2))
    colour = np.array([175, 88, 42]) * rng.uniform(0.85, 1.1) * rng.uniform(0.93, 1.07, 3)
    image = (mottle * fovea * (1 - 0.3 * outwards**2))[..., None] * colour

    def paint(mask: np.ndarray, tint: tuple[float, ...], blur: float) -> None:
        opacity = cv2.GaussianBlur(mask.astype(np.float32), (0, 0), blur)
        image[:] *= 1 + opacity[..., None] * (np.array(tint) - 1)

    side = int(rng.choice([-1, 1]))
    disc = centre + np.array([side * 0.6 * _RADIUS, 0]) + rng.normal(0, 6, 2)
    masks = {"OD": np.hypot(columns - disc[0], rows - disc[1]) < rng.uniform(17, 22)}
    vessels = _vessels(rng, disc, side)
    paint(masks["OD"], (1.5, 2.4, 3.2), 1.5)
    paint(vessels, (0.8, 0.6, 0.65), 0.7)
    taken = masks["OD"] | (outwards > 0.95)
    for name, look in _LESIONS.items():
        masks[name] = np.zeros(SIZE, bool)
        for _ in range(rng.integers(*look.count)):
            blob = _blob(rng, rng.uniform((20, 10), (300, 246)), look)
            # A microaneurysm that lay on a vessel could not be seen.
            if not (blob & (taken | vessels if name == "MA" else taken)).any():
                masks[name] |= blob
                taken |= cv2.dilate(blob.astype(np.uint8), np.ones((5, 5))) > 0
        paint(masks[name], look.tint, look.blur)
    image = image * (outwards < 1)[..., None] + rng.normal(3, 2, image.shape)
    return image.clip(0, 255).astype(np.uint8), np.stack([masks[name] for name in CLASSES])


def _vessels(rng: np.random.Generator, disc: Point, side: int) -> np.ndarray:
    """Draws arcs that leave the disc, bend round the fovea and branch."""
    canvas = np.zeros(SIZE, np.uint8)
    growing = [
        (disc, a, np.sign(a) * side * 0.07, 3) for a in rng.uniform(0.9, 2.2, 6) * ([1, -1] * 3)
    ]
    while growing:
        point, angle, bend, width = growing.pop()
        for _ in range(9 * width):
            angle += bend + rng.normal(0, 0.12)
            end = point + 7 * np.array([np.cos(angle), np.sin(angle)])
            cv2.line(canvas, point.astype(int).tolist(), end.astype(int).tolist(), (1,), width - 1)
            point = end
            if width > 2 and rng.random() < 0.1:
                growing.append((point, angle + rng.choice([-0.8, 0.8]), 0.0, width - 1))
    return canvas > 0


def _blob(rng: np.random.Generator, centre: Point, look: _Look) -> np.ndarray:
    rows, columns = np.ogrid[: SIZE[0], : SIZE[1]]
    radius = rng.uniform(*look.radius)
    blob = np.zeros(SIZE, bool)
    for x, y in centre + rng.normal(0, radius / 2, (look.lobes, 2)):
        blob |= (columns - x) ** 2 + (rows - y) ** 2 < radius**2
    return blob


def drawings() -> Dataset:
    """Returns the data set that `--data=synthetic` names."""
    samples = [_sample(seed, split) for split, seeds in _SEEDS.items() for seed in seeds]
    return Dataset("synthetic", CLASSES, samples)


def _sample(seed: int, split: str) -> Sample:
    return Sample(
        name=f"synthetic_{seed:04}.png",
        split=split,
        checksum=f"{_VERSION}:{seed}",
        annotated=(True,) * len(CLASSES),
        read_image=lambda: draw(seed)[0],
        read_masks=lambda size: draw(seed)[1],
    )
