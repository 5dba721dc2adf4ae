"""Compares the dense CRF with pydensecrf2, in labels and in time.

python benchmarks/crf.py [--photo=eye.jpg] [--probabilities=height_width_labels.npy]
"""

import argparse
import statistics
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import skimage.data
from jaxtyping import Float, UInt8
from PIL import Image
from pydensecrf.densecrf import DenseCRF2D
from pydensecrf.utils import unary_from_softmax
from scipy import ndimage, special

from drjax.ops.crf import CrfSettings, dense_crf

Probabilities = Float[np.ndarray, "height width labels"]
Photo = UInt8[np.ndarray, "height width 3"]


class Comparison(NamedTuple):
    """A pixel is changed if its likeliest label is not the input's. Times are medians."""

    label_agreement: float
    changed_iou: float
    changed_fraction: float
    seconds: float
    peer_seconds: float
    first_call_seconds: float


def peer_crf(probabilities: Probabilities, image: Photo, settings: CrfSettings) -> Probabilities:
    """The same model in pydensecrf2."""
    height, width, labels = probabilities.shape
    crf = DenseCRF2D(width, height, labels)
    crf.setUnaryEnergy(unary_from_softmax(np.ascontiguousarray(probabilities.transpose(2, 0, 1))))
    crf.addPairwiseGaussian(sxy=settings.smoothness_sigma, compat=settings.smoothness_weight)
    crf.addPairwiseBilateral(
        sxy=settings.bilateral_sigma,
        srgb=settings.colour_sigma,
        rgbim=np.array(image, order="C"),  # it refuses read-only arrays
        compat=settings.bilateral_weight,
    )
    refined = np.asarray(crf.inference(settings.iterations))
    return refined.reshape(labels, height, width).transpose(1, 2, 0)


def compare(
    probabilities: Probabilities, image: Photo, settings: CrfSettings, repeats: int = 3
) -> Comparison:
    """Runs both sides from NumPy to NumPy: once to warm up, then `repeats` times in turn."""
    probabilities, image = np.asarray(probabilities, np.float32), np.asarray(image)
    labels = {}
    seconds: dict[object, list[float]] = {dense_crf: [], peer_crf: []}
    for _ in range(1 + repeats):
        for crf in (dense_crf, peer_crf):
            start = time.perf_counter()
            refined = np.asarray(crf(probabilities, image, settings))
            seconds[crf].append(time.perf_counter() - start)
            labels[crf] = refined.argmax(axis=-1)

    before = probabilities.argmax(axis=-1)
    changed, peer_changed = labels[dense_crf] != before, labels[peer_crf] != before
    union = np.sum(changed | peer_changed)
    return Comparison(
        label_agreement=float(np.mean(labels[dense_crf] == labels[peer_crf])),
        changed_iou=float(np.sum(changed & peer_changed) / union) if union else 1.0,
        changed_fraction=float(changed.mean()),
        seconds=statistics.median(seconds[dense_crf][1:]),
        peer_seconds=statistics.median(seconds[peer_crf][1:]),
        first_call_seconds=seconds[dense_crf][0],
    )


def stand_in_probabilities(image: Photo, labels: int = 6) -> Probabilities:
    """In place of a network's output: bands of the green channel, blurred and noisy."""
    green = ndimage.gaussian_filter(image[..., 1].astype(np.float32), 4)
    logits = -np.abs(green[..., None] - np.linspace(0, green.max(), labels)) / 10
    logits += np.random.default_rng(0).normal(0, 0.5, logits.shape)
    return special.softmax(logits, axis=-1).astype(np.float32)


def main() -> None:
    parser = argparse.ArgumentParser(description="Compare the dense CRF with pydensecrf2.")
    parser.add_argument("--photo", type=Path, help="default: scikit-image's retina")
    parser.add_argument("--probabilities", type=Path, help="default: made up, at 1024x2048")
    options = parser.parse_args()

    photo = Image.open(options.photo) if options.photo else Image.fromarray(skimage.data.retina())
    given = np.load(options.probabilities) if options.probabilities else None
    height, width = (1024, 2048) if given is None else given.shape[:2]
    image = np.asarray(photo.convert("RGB").resize((width, height)))
    probabilities = stand_in_probabilities(image) if given is None else given

    result = compare(probabilities, image, CrfSettings())
    for name, value in result._asdict().items():
        print(f"{name:20}{value:.4f}")
    print(f"{'speed_up':20}{result.peer_seconds / result.seconds:.2f}")


if __name__ == "__main__":
    main()
