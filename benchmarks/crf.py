"""The dense CRF on the shipped model's output at 1024x2048, beside pydensecrf2."""

from argparse import Namespace
from collections.abc import Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from pydensecrf.densecrf import DenseCRF2D
from pydensecrf.utils import unary_from_softmax

from benchmarks.timing import race
from drjax.data.images import Rgb
from drjax.data.sources import open_dataset
from drjax.data.views import resize_photo
from drjax.inference.predictor import Predictor
from drjax.ops.crf import CrfSettings, dense_crf
from drjax.ops.resize import resize

Probabilities = Float[np.ndarray, "height width labels"]

_SIZE = (1024, 2048)


def peer_crf(probabilities: Probabilities, image: Rgb, settings: CrfSettings) -> Probabilities:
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


def compare(probabilities: Probabilities, image: Rgb) -> dict[str, str]:
    """Runs both sides from NumPy to NumPy. A pixel is changed if its likeliest label is."""
    sides = {
        "drjax": lambda: np.asarray(dense_crf(probabilities, image, CrfSettings())),
        "peer": lambda: peer_crf(probabilities, image, CrfSettings()),
    }
    ours, theirs = (work().argmax(-1) for work in sides.values())
    changed, peer_changed = (labels != probabilities.argmax(-1) for labels in (ours, theirs))
    seconds, peer_seconds = race(sides, 3).values()
    both, either = np.sum(changed & peer_changed), np.sum(changed | peer_changed)
    return {
        "Labels agreeing, %": f"{100 * np.mean(ours == theirs):.3f}",
        "IoU of the changed pixels": f"{both / max(1, either):.3f}",
        "drjax, s": f"{seconds:.2f}",
        "pydensecrf2, s": f"{peer_seconds:.2f}",
        "Ratio": f"{peer_seconds / seconds:.1f}",
    }


def rows(options: Namespace) -> Iterator[dict[str, Any]]:
    predictor, dataset = Predictor.open(), open_dataset(options.data)
    for record in dataset.samples[:2]:
        photo = record.read_image()
        planes = np.asarray(resize(jnp.asarray(predictor(photo).probabilities), _SIZE))
        shares = np.dstack([np.prod(1 - planes, axis=0), *planes])
        probabilities = shares / shares.sum(-1, keepdims=True)
        yield {
            "Photo": record.name,
            **compare(probabilities, np.asarray(resize_photo(photo, _SIZE))),
        }
