"""Draws training examples from frames: whole, or as crops that favour lesions and mistakes."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Float, Int

from drjax.config import DataConfig
from drjax.data.builders import Record
from drjax.data.dataset import Dataset
from drjax.data.frame_store import FrameStore
from drjax.data.images import HALF_COVERED, Coverage, Planes, Rgb
from drjax.data.retina import FLAT_COLOUR
from drjax.errors import DrjaxError
from drjax.parallel import in_threads

_POSITIONS_KEPT = 4096
_ESTIMATE_DRAWS = 2000

# Rows of (frame, row, column), where a model saw lesions on lesion-free frames.
Mistakes = Int[np.ndarray, "places 3"]


class Example(NamedTuple):
    image: Rgb
    masks: Planes | Coverage
    graded: Sequence[bool]


class Sampler:
    """The training frames of a data set.

    Crops that hold a marked pixel are drawn by class, then frame, then pixel, so that
    microaneurysms come up as often as the optic disc.

    Args:
        soft: whether masks come as `Coverage`, where the framing keeps that.
    """

    def __init__(
        self, dataset: Dataset, records: Sequence[Record], config: DataConfig, *, soft: bool = False
    ) -> None:
        self.records, self._config, self._soft = records, config, soft
        self.size = _example_size(records, config.crop)
        self.lesion_free = [index for index, record in enumerate(records) if record.lesion_free]
        marked = [index for index, record in enumerate(records) if not record.lesion_free]
        # Crops of lesion-free frames have their own share, so an epoch passes over the others.
        self.epoch = marked if marked and config.crop else list(range(len(records)))
        pixels = np.array([record.pixels for record in records])
        self._frames_by_class = {c: np.flatnonzero(p) for c, p in enumerate(pixels.T) if p.any()}
        self._is_flat = dataset.framing.is_flat
        self.frame = FrameStore(lambda index: dataset.read(records[index]))
        self._positions = functools.lru_cache(4096)(self._find_positions)

    def preload(self) -> None:
        """Decodes the frames that there is room for, so the first steps run at the usual pace."""
        for _ in in_threads(self.frame, range(len(self.records)), threads=2):
            if self.frame.is_full:
                break

    def pixel_counts(self) -> Int[np.ndarray, "frames 1+classes"]:
        """Each frame's pixels of background and of each class."""
        rows = [[np.prod(r.size) - sum(r.pixels), *r.pixels] for r in self.records]
        return np.array(rows, np.int64)

    def oversampling(self) -> Float[np.ndarray, " 1+classes"]:
        """Estimates how many times commoner each label is in the examples than in the frames."""
        rng = np.random.default_rng(0)
        drawn = np.ones(1 + len(self.records[0].pixels))
        for index in rng.choice(self.epoch, _ESTIMATE_DRAWS):
            masks = self.draw(int(index), rng).masks
            marked = masks if masks.dtype == bool else masks >= HALF_COVERED
            drawn += [np.count_nonzero(~marked.any(0)), *map(np.count_nonzero, marked)]
        in_frames = self.pixel_counts().sum(0) + 1
        return np.where(in_frames > 1, drawn / drawn.sum() * in_frames.sum() / in_frames, 1)

    def draw(
        self, index: int, rng: np.random.Generator, mistakes: Mistakes | None = None
    ) -> Example:
        """An example from frame `index`, unless a lesion or a lesion-free frame is drawn."""
        config, healthy, pixel = self._config, self._config.lesion_free, None
        if config.crop and self.lesion_free and rng.random() < healthy.share:
            index = int(rng.choice(self.lesion_free))
            if mistakes is not None and rng.random() < healthy.mistake_share:
                index, *pixel = rng.choice(mistakes).tolist()
        elif config.crop and self._frames_by_class and rng.random() < config.lesion_share:
            plane = int(rng.choice(list(self._frames_by_class)))
            index = int(rng.choice(self._frames_by_class[plane]))
            pixel = rng.choice(self._positions(index, plane))
        room = np.subtract(self.records[index].size, self.size)
        corner = rng.integers(room + 1) if pixel is None else pixel - rng.integers(self.size)
        return self._cut(index, corner.clip(0, room))

    def _cut(self, index: int, corner: Int[np.ndarray, " 2"]) -> Example:
        """The crop with its margin, which is blank where it leaves the frame."""
        frame, record, margin = self.frame(index), self.records[index], self._config.margin
        start, stop = corner - margin, corner + self.size + margin
        (top, left), (bottom, right) = np.maximum(-start, 0), np.maximum(stop - record.size, 0)
        window = tuple(map(slice, np.maximum(start, 0), stop))
        masks = frame.finest_masks(*window) if self._soft else frame.planes(*window)
        blank = FLAT_COLOUR if self._is_flat else (0, 0, 0)
        edges = top, bottom, left, right
        image = cv2.copyMakeBorder(frame.image[window], *edges, cv2.BORDER_CONSTANT, value=blank)
        return Example(image, np.pad(masks, ((0, 0), edges[:2], edges[2:])), record.graded)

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
