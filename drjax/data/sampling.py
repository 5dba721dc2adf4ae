"""Draws training examples from frames: whole, or as crops that favour lesions."""

import functools
from collections.abc import Sequence

import numpy as np
from jaxtyping import Int

from drjax.data.builders import Record
from drjax.data.dataset import Dataset, Frame
from drjax.data.images import Planes, Rgb
from drjax.errors import DrjaxError

# Decoded frames are kept up to this size, which holds IDRiD's training photos at native size.
_CACHE_BYTES = 2_500_000_000
_POSITIONS_KEPT = 4096


class Sampler:
    """The training frames of a data set.

    Args:
        crop: the side of a square crop; None gives whole frames.
        lesion_share: the share of crops that hold a marked pixel, drawn by class, then frame,
            then pixel, so that microaneurysms come up as often as the optic disc.
    """

    def __init__(
        self, dataset: Dataset, records: Sequence[Record], crop: int | None, lesion_share: float
    ) -> None:
        self.records, self.graded = records, dataset.graded
        self._dataset, self._crop, self._lesion_share = dataset, crop, lesion_share
        self.size = _example_size(records, crop)
        pixels = np.array([record.pixels for record in records])
        self._frames_by_class = {c: np.flatnonzero(p) for c, p in enumerate(pixels.T) if p.any()}
        largest = max(4 * record.size[0] * record.size[1] for record in records)
        self.frame = functools.lru_cache(_CACHE_BYTES // largest)(self._read)
        self._positions = functools.lru_cache(4096)(self._find_positions)

    def pixel_counts(self) -> Int[np.ndarray, "frames 1+classes"]:
        """Each frame's pixels of background and of each class."""
        rows = [[np.prod(r.size) - sum(r.pixels), *r.pixels] for r in self.records]
        return np.array(rows, np.int64)

    def draw(self, index: int, rng: np.random.Generator) -> tuple[Rgb, Planes]:
        """An example from frame `index`, unless a lesion is drawn from another."""
        if self._frames_by_class and self._crop and rng.random() < self._lesion_share:
            plane = int(rng.choice(list(self._frames_by_class)))
            index = int(rng.choice(self._frames_by_class[plane]))
            corner = rng.choice(self._positions(index, plane)) - rng.integers(self.size)
        else:
            corner = rng.integers(np.subtract(self.records[index].size, self.size) + 1)
        top, left = corner.clip(0, np.subtract(self.records[index].size, self.size))
        window = slice(top, top + self.size[0]), slice(left, left + self.size[1])
        frame = self.frame(index)
        return frame.image[window], frame.planes(*window)

    def _read(self, index: int) -> Frame:
        return self._dataset.read(self.records[index])

    def _find_positions(self, index: int, plane: int) -> Int[np.ndarray, "pixels 2"]:
        mask = self.frame(index).planes()[plane]
        marked = np.flatnonzero(mask)
        return np.stack(divmod(marked[:: 1 + len(marked) // _POSITIONS_KEPT], mask.shape[1]), -1)


def _example_size(records: Sequence[Record], crop: int | None) -> tuple[int, int]:
    for record in records:
        height, width = record.size
        if crop is not None and crop > min(height, width):
            raise DrjaxError(
                f"A crop of {crop} pixels doesn't fit in the {width}x{height} frame of "
                f"{record.name}. Lower --config.data.crop or raise --config.data.scale."
            )
        if crop is None and record.size != records[0].size:
            raise DrjaxError(
                f"{record.name} and {records[0].name} differ in size, so they can't share a batch. "
                "Set --config.data.crop or --config.data.framing=resized."
            )
    return (crop or height, crop or width)
