"""The Grain pipeline from frames to batches, whose crops favour lesions and hard negatives."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import cv2
import grain
import jax
import numpy as np
from jaxtyping import Float, Int

from drjax import hosts
from drjax._io.threads import in_threads
from drjax.config import DataConfig
from drjax.data import Batch
from drjax.data.dataset import Sample
from drjax.data.frame_store import FrameStore
from drjax.data.framing import Framing
from drjax.data.images import Size, as_masks
from drjax.errors import DrjaxError
from drjax.runtime import photo_threads

_POSITIONS_KEPT = 4096
_ESTIMATE_DRAWS = 2000
# Threads, not processes, so that nothing else claims the GPU. A GPU needs more than two.
_CPU_THREADS, _ACCELERATOR_THREADS = 2, 6

# Rows of (frame, row, column), where a model saw lesions on healthy frames.
HardNegatives = Int[np.ndarray, "places 3"]


class Sampler:
    """Draws examples, each a dict of `image`, `masks` and `annotated`, from the training frames.

    Crops that hold a marked pixel are drawn by class, then frame, then pixel, so that
    microaneurysms come up as often as the optic disc.
    """

    def __init__(self, frames: Sequence[Sample], config: DataConfig) -> None:
        self.frames, self._config = frames, config
        self.size = _example_size(frames, config.crop)
        self.healthy = [index for index, frame in enumerate(frames) if frame.healthy]
        self._taught = [index for index, frame in enumerate(frames) if frame.unlabelled]
        masked = [index for index, frame in enumerate(frames) if frame.has_masks]
        # Crops of healthy and of a teacher's frames have their own shares, so an epoch skips them.
        self.epoch = masked if masked and config.crop else list(range(len(frames)))
        self._masked_by_class, self._taught_by_class = map(self._by_class, (masked, self._taught))
        self.store = FrameStore(frames)
        self._positions = functools.lru_cache(4096)(self._find_positions)

    def preload(self) -> None:
        """Decodes the frames that there is room for, so the first steps run at the usual pace."""
        for _ in in_threads(self.store.read, range(len(self.frames)), photo_threads(2)):
            if self.store.is_full:
                break

    def pixel_counts(self) -> Int[np.ndarray, "frames 1+classes"]:
        """Returns each frame's pixels of background and of each class."""
        rows = [[np.prod(f.size) - sum(f.pixels), *f.pixels] for f in self.frames]
        return np.array(rows, np.int64)

    def oversampling(self) -> Float[np.ndarray, " 1+classes"]:
        """Estimates how many times commoner each label is in the examples than in the frames."""
        rng = np.random.default_rng(0)
        drawn = np.ones(1 + len(self.frames[0].pixels))
        for index in rng.choice(self.epoch, _ESTIMATE_DRAWS):
            masks = as_masks(self.draw(int(index), rng)["masks"])
            drawn += [np.count_nonzero(~masks.any(0)), *map(np.count_nonzero, masks)]
        in_frames = self.pixel_counts().sum(0) + 1
        return np.where(in_frames > 1, drawn / drawn.sum() * in_frames.sum() / in_frames, 1)

    def draw(
        self, index: int, rng: np.random.Generator, hard_negatives: HardNegatives | None = None
    ) -> dict[str, Any]:
        """Returns an example from frame `index`, unless a lesion or a healthy frame is drawn."""
        config, healthy, pixel = self._config, self._config.lesion_free, None
        if config.crop and self.healthy and rng.random() < healthy.share:
            index = int(rng.choice(self.healthy))
            if hard_negatives is not None and rng.random() < healthy.mistake_share:
                index, *pixel = rng.choice(hard_negatives).tolist()
        elif config.crop:
            by_class = self._masked_by_class
            if self._taught and rng.random() < config.self_training.share:
                index, by_class = int(rng.choice(self._taught)), self._taught_by_class
            if by_class and rng.random() < config.lesion_share:
                class_index = int(rng.choice(list(by_class)))
                index = int(rng.choice(by_class[class_index]))
                pixel = rng.choice(self._positions(index, class_index))
        room = np.subtract(self.frames[index].size, self.size)
        corner = rng.integers(room + 1) if pixel is None else pixel - rng.integers(self.size)
        return self._cut(index, corner.clip(0, room))

    def _by_class(self, indices: Sequence[int]) -> dict[int, Int[np.ndarray, " frames"]]:
        """Lists the frames that hold each class, for the classes that any of these holds."""
        holds = np.array([self.frames[index].pixels for index in indices], bool).T
        return {c: np.array(indices)[held] for c, held in enumerate(holds) if held.any()}

    def _cut(self, index: int, corner: Int[np.ndarray, " 2"]) -> dict[str, Any]:
        """Cuts the crop with its margin, which is blank where it leaves the frame."""
        frame, margin = self.frames[index], self._config.margin
        start, stop = corner - margin, corner + self.size + margin
        (top, left), (bottom, right) = np.maximum(-start, 0), np.maximum(stop - frame.size, 0)
        image, masks = self.store.read(index, *map(slice, np.maximum(start, 0), stop, strict=True))
        edges, blank = (top, bottom, left, right), Framing.of(self._config).blank
        return {
            "image": cv2.copyMakeBorder(image, *edges, cv2.BORDER_CONSTANT, value=blank),
            "masks": np.pad(masks, ((0, 0), edges[:2], edges[2:])),
            "annotated": np.array(frame.annotated),
        }

    def _find_positions(self, index: int, class_index: int) -> Int[np.ndarray, "pixels 2"]:
        mask = as_masks(self.store.read(index)[1][class_index])
        marked = np.flatnonzero(mask)
        return np.stack(divmod(marked[:: 1 + len(marked) // _POSITIONS_KEPT], mask.shape[1]), -1)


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


def _example_size(frames: Sequence[Sample], crop: int | None) -> Size:
    for frame in frames:
        height, width = frame.size
        if crop is not None and crop > min(height, width):
            raise DrjaxError(
                f"A crop of {crop} pixels doesn't fit in the {width}x{height} frame of "
                f"{frame.name}. Lower --config.data.crop or raise --config.data.scale."
            )
        if crop is None and frame.size != frames[0].size:
            raise DrjaxError(
                f"{frame.name} and {frames[0].name} differ in size, so they can't share a batch. "
                "Set --config.data.crop or --config.data.framing=resized."
            )
    return (crop or height, crop or width)
