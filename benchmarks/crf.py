"""Compares the dense CRF with pydensecrf2 on a trained network's output, in labels and in time.

python -m benchmarks.crf --model=runs/deeplab_quick --data='A. Segmentation.zip'

It uses the model's validation photos, at 1024x2048.
"""

import argparse

import numpy as np
from jaxtyping import Float
from pydensecrf.densecrf import DenseCRF2D
from pydensecrf.utils import unary_from_softmax

from benchmarks.timing import describe_machine, race
from drjax.data.dataset import open_dataset
from drjax.data.framing import resize_photo
from drjax.data.images import Rgb
from drjax.data.splits import select
from drjax.inference.predictor import Predictor
from drjax.ops.crf import CrfSettings, dense_crf
from drjax.runtime import keep_freed_memory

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


def compare(probabilities: Probabilities, image: Rgb, repeats: int) -> list[str]:
    """Runs both sides from NumPy to NumPy. A pixel is changed if its likeliest label is."""
    sides = {
        "drjax": lambda: np.asarray(dense_crf(probabilities, image, CrfSettings())),
        "peer": lambda: peer_crf(probabilities, image, CrfSettings()),
    }
    ours, theirs = (work().argmax(-1) for work in sides.values())
    changed, peer_changed = (labels != probabilities.argmax(-1) for labels in (ours, theirs))
    seconds, peer_seconds = (timing.median for timing in race(sides, repeats).values())
    return [
        f"{100 * np.mean(ours == theirs):.3f}",
        f"{np.sum(changed & peer_changed) / max(1, np.sum(changed | peer_changed)):.3f}",
        f"{seconds:.2f}",
        f"{peer_seconds:.2f}",
        f"{peer_seconds / seconds:.1f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--model", required=True, help="a run or bundle with a softmax head")
    parser.add_argument("--data")
    parser.add_argument("--photos", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    keep_freed_memory()
    predictor, dataset = Predictor.open(options.model, crf=False), open_dataset(options.data)
    print(describe_machine("pydensecrf2"), end="\n\n")
    print("| Photo | Labels agreeing, % | IoU of changed pixels | drjax, s | Peer, s | Ratio |")
    print("|---|--:|--:|--:|--:|--:|")
    records = select(dataset.records, "validation", predictor.card.training.split)
    for record in records[: options.photos]:
        image = np.asarray(resize_photo(dataset.read(record).image, _SIZE))
        planes = predictor(image).probabilities
        probabilities = np.dstack([np.maximum(1 - planes.sum(0), 0), *planes])
        cells = compare(probabilities, image, options.repeats)
        print("|", " | ".join([record.name, *cells]), "|", flush=True)


if __name__ == "__main__":
    main()
