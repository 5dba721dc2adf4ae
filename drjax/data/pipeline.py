"""The Grain pipeline from frames to batches."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import grain
import jax

from drjax import hosts
from drjax.data import Batch
from drjax.data.sampling import HardNegatives, Sampler

# Threads, not processes, so that nothing else claims the GPU. Two could not keep up with one.
_CPU_THREADS, _ACCELERATOR_THREADS = 2, 6


def batches(
    sampler: Sampler,
    collate: Callable[[Sequence[dict[str, Any]]], Batch],
    *,
    size: int,
    seed: int,
    examples: slice,
    hard_negatives: HardNegatives | None = None,
) -> grain.DatasetIterator[Batch]:
    """Streams the batches that `collate` makes of the sampler's examples.

    An example depends only on the seed and its position in the stream, so a run resumes exactly,
    with any batch size, by asking for the remaining `examples`. Of each batch of `size`, a process
    makes only its own part.
    """
    frames = grain.MapDataset.source(sampler.epoch).seed(seed).shuffle().repeat()
    drawn = frames.random_map(functools.partial(sampler.draw, hard_negatives=hard_negatives))[
        examples
    ]
    ours = hosts.share(range(size))
    positions = grain.MapDataset.range(len(drawn) // size * len(ours))
    part = positions.map(lambda k: drawn[k // len(ours) * size + ours[k % len(ours)]])
    stacked = part.batch(len(ours), batch_fn=collate)
    threads = _CPU_THREADS if jax.default_backend() == "cpu" else _ACCELERATOR_THREADS
    # Grain's default of 500 buffered elements would be gigabytes of frames.
    options = grain.ReadOptions(num_threads=threads, prefetch_buffer_size=threads + 1)
    return iter(stacked.to_iter_dataset(options))
