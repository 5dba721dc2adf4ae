"""Decoded frames in a temporary file, so that memory doesn't grow with the number of photos."""

import functools
import math
import mmap
import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable

import numpy as np

from drjax.data.dataset import Frame

_MOST_BYTES = 20e9
_SHARE_OF_FREE_DISK = 0.25


class FrameStore:
    """Calls `read` once for each frame that there is room for, and every time for the others."""

    def __init__(self, read: Callable[[int], Frame]) -> None:
        self._read, self._writing = read, threading.Lock()
        # It has no name, so not even a killed process leaves it behind.
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        free = shutil.disk_usage(tempfile.gettempdir()).free
        self._room = min(_MOST_BYTES, _SHARE_OF_FREE_DISK * free)
        self._kept: dict[int, tuple[Callable[[], np.ndarray], Callable[[], np.ndarray], bool]] = {}

    @property
    def is_full(self) -> bool:
        return self._room <= 0

    def __call__(self, index: int) -> Frame:
        if index in self._kept:
            image, masks, soft = self._kept[index]
            return Frame(image(), masks(), soft)
        frame = self._read(index)
        with self._writing:
            if index not in self._kept and not self.is_full:
                self._kept[index] = self._keep(frame.image), self._keep(frame.stored), frame.soft
        return frame

    def _keep(self, array: np.ndarray) -> Callable[[], np.ndarray]:
        """Mapped anew on each use, so that only the pages of a crop are ever resident."""
        offset = self._file.seek(0, os.SEEK_END)
        self._file.write(np.ascontiguousarray(array).data)
        self._file.flush()
        self._room -= array.nbytes
        return functools.partial(_mapped, self._file.fileno(), offset, array.shape)


def _mapped(file: int, offset: int, shape: tuple[int, ...]) -> np.ndarray:
    lead, length = offset % mmap.ALLOCATIONGRANULARITY, math.prod(shape)
    pages = mmap.mmap(file, lead + length, access=mmap.ACCESS_READ, offset=offset - lead)
    return np.frombuffer(pages, np.uint8, length, lead).reshape(shape)
