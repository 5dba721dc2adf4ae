"""The Grain pipeline from frames to batches."""

import functools
from collections.abc import Callable, Sequence

import grain
import jax
import numpy as np

from drjax import hosts
from drjax.data import Batch
from drjax.data.images import Planes
from drjax.data.sampling import Example, Mistakes, Sampler

Targets = Callable[[Sequence[Planes]], Batch]

# Threads, not processes, so nothing else claims the GPU, whose step two could not keep up with.
_CPU_THREADS, _ACCELERATOR_THREADS = 2, 6


def collate(examples: Sequence[Example], targets: Targets) -> Batch:
    images, planes, graded = zip(*examples, strict=True)
    return {"images": np.stack(images), "graded": np.array(graded), **targets(planes)}


def batches(
    sampler: Sampler,
    targets: Targets,
    *,
    size: int,
    seed: int,
    examples: slice,
    mistakes: Mistakes | None = None,
) -> grain.DatasetIterator[Batch]:
    """Batches of `images`, `graded` and whatever `targets` makes of the masks.

    An example depends only on the seed and its position in the stream, so a run resumes exactly,
    with any batch size, by asking for the remaining `examples`. Of each batch of `size`, a process
    makes only its own part.
    """

    frames = grain.MapDataset.source(sampler.epoch).seed(seed).shuffle().repeat()
    drawn = frames.random_map(functools.partial(sampler.draw, mistakes=mistakes))[examples]
    ours = hosts.share(range(size))
    positions = grain.MapDataset.range(len(drawn) // size * len(ours))
    part = positions.map(lambda k: drawn[k // len(ours) * size + ours[k % len(ours)]])
    stacked = part.batch(len(ours), batch_fn=functools.partial(collate, targets=targets))
    threads = _CPU_THREADS if jax.default_backend() == "cpu" else _ACCELERATOR_THREADS
    # Grain's default of 500 buffered elements would be gigabytes of frames.
    options = grain.ReadOptions(num_threads=threads, prefetch_buffer_size=threads + 1)
    return iter(stacked.to_iter_dataset(options))
