"""The Grain pipeline from frames to batches."""

from collections.abc import Callable, Sequence
from typing import Any

import grain
import numpy as np

from drjax.data.images import Planes
from drjax.data.sampling import Sampler

# NumPy arrays on the host, and JAX arrays inside a step.
Batch = dict[str, Any]

# Threads, not processes, so nothing else claims the GPU. Grain's default of 500 buffered
# elements would be gigabytes of frames.
_READ_OPTIONS = grain.ReadOptions(num_threads=2, prefetch_buffer_size=3)


def batches(
    sampler: Sampler,
    targets: Callable[[Sequence[Planes]], Batch],
    *,
    size: int,
    seed: int,
    examples: slice,
) -> grain.DatasetIterator[Batch]:
    """Batches of `images`, `graded` and whatever `targets` makes of the masks.

    An example depends only on the seed and its position in the stream, so a run resumes exactly,
    with any batch size, by asking for the remaining `examples`.
    """

    def collate(examples: Sequence[tuple[np.ndarray, Planes]]) -> Batch:
        images, planes = zip(*examples, strict=True)
        graded = np.tile(sampler.graded, (len(images), 1))
        return {"images": np.stack(images), "graded": graded, **targets(planes)}

    frames = grain.MapDataset.range(len(sampler.records)).seed(seed).shuffle().repeat()
    drawn = frames.random_map(sampler.draw)[examples]
    return iter(drawn.batch(size, batch_fn=collate).to_iter_dataset(_READ_OPTIONS))
