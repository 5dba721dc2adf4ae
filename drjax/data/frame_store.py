"""Decoded frames in a temporary file, so that memory doesn't grow with the number of photos."""

import functools
import math
import mmap
import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable, Sequence

import numpy as np

from drjax.data.dataset import Sample
from drjax.data.images import Coverage, Masks, Rgb

_MOST_BYTES = 20e9
_SHARE_OF_FREE_DISK = 0.25
_ALL = slice(None)

Stored = Callable[[], np.ndarray]


class FrameStore:
    """Decodes each frame once if there is room for it, and otherwise every time."""

    def __init__(self, frames: Sequence[Sample]) -> None:
        self._frames, self._writing = frames, threading.Lock()
        # It has no name, so not even a killed process leaves it behind.
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        free = shutil.disk_usage(tempfile.gettempdir()).free
        self._room = min(_MOST_BYTES, _SHARE_OF_FREE_DISK * free)
        self._kept: dict[int, tuple[Stored, Stored, bool]] = {}

    @property
    def is_full(self) -> bool:
        return self._room <= 0

    def read(
        self, index: int, rows: slice = _ALL, columns: slice = _ALL
    ) -> tuple[Rgb, Masks | Coverage]:
        """Returns a frame's image and masks, or a window of them."""
        if index not in self._kept:
            image, masks = self._frames[index].read()
            with self._writing:
                if index not in self._kept and not self.is_full:
                    is_packed = masks.dtype == bool
                    stored = np.packbits(masks, axis=-1) if is_packed else masks
                    self._kept[index] = self._keep(image), self._keep(stored), is_packed
            return image[rows, columns], masks[:, rows, columns]
        stored_image, stored_masks, is_packed = self._kept[index]
        image, masks = stored_image(), stored_masks()[:, rows]
        if is_packed:
            masks = np.unpackbits(masks, axis=-1, count=image.shape[1]).view(bool)
        return image[rows, columns], masks[..., columns]

    def _keep(self, array: np.ndarray) -> Stored:
        """Stores an array. It is mapped anew on each use, so only a crop's pages are resident."""
        offset = self._file.seek(0, os.SEEK_END)
        self._file.write(np.ascontiguousarray(array).data)
        self._file.flush()
        self._room -= array.nbytes
        return functools.partial(_mapped, self._file.fileno(), offset, array.shape)


def _mapped(file: int, offset: int, shape: tuple[int, ...]) -> np.ndarray:
    lead, length = offset % mmap.ALLOCATIONGRANULARITY, math.prod(shape)
    pages = mmap.mmap(file, lead + length, access=mmap.ACCESS_READ, offset=offset - lead)
    return np.frombuffer(pages, np.uint8, length, lead).reshape(shape)
