"""Random access to cached data sets."""

import functools
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import UInt8

from drjax.classes import CLASSES
from drjax.data import lesion_free
from drjax.data.builders import BUILDERS, Job, Record
from drjax.data.collection import EncodedPhoto
from drjax.data.framing import Framing, cut, resize_mask, resize_photo
from drjax.data.images import HALF_COVERED, Coverage, Planes, Rgb, decode_photo, encode_png
from drjax.data.retina import NoRetinaError, find_retina
from drjax.data.views import retina_view
from drjax.errors import DrjaxError

_log = logging.getLogger(__name__)
_NATIVE = Framing()
_ALL = slice(None)


class Frame(NamedTuple):
    """An image with its masks: each pixel's coverage if `soft`, else bit-packed along the rows."""

    image: Rgb
    stored: UInt8[np.ndarray, "classes height bytes"]
    soft: bool

    def planes(self, rows: slice = _ALL, columns: slice = _ALL) -> Planes:
        if self.soft:
            return self.stored[:, rows, columns] >= HALF_COVERED
        bits = np.unpackbits(self.stored[:, rows], axis=-1, count=self.image.shape[1])
        return bits[..., columns].view(bool)

    def finest_masks(self, rows: slice, columns: slice) -> Planes | Coverage:
        return self.stored[:, rows, columns] if self.soft else self.planes(rows, columns)


class Cache:
    """One framing of one data set, in the TFDS data directory."""

    def __init__(self, name: str, folder: Path, framing: Framing = _NATIVE) -> None:
        self.name, self.key, self.framing, self._folder = name, folder.name, framing, folder
        self._builder = BUILDERS[name](folder, framing)

    @functools.cached_property
    def records(self) -> list[Record]:
        metadata = self._builder.info.metadata
        shared: dict[str, Any] = {
            "source": self.key,
            "graded": tuple(name in metadata["graded"] for name in CLASSES),
            "lesion_free": self.name == lesion_free.NAME,
        }
        return [Record(**facts, **shared) for facts in metadata["records"]]

    def read(self, record: Record) -> Frame:
        example = self._examples[record.split][record.index]
        image = decode_photo(example["image"].tobytes(), record.name)
        return Frame(image, example["planes"], soft=self.framing.name == "retina")

    def built(self, jobs: Mapping[str, list[Job]], graded: Sequence[str]) -> "Cache":
        if not self._builder.is_prepared():
            _log.info("Preparing %s, once, in %s", self._builder.info.full_name, self._folder)
            self._builder.build(jobs, graded)
        return self

    def framed(self, framing: Framing) -> "Cache":
        jobs: dict[str, list[Job]] = {}
        for record in self.records:
            frames = functools.partial(self._cut_into_frames, record, framing)
            jobs.setdefault(record.split, []).append(Job(record.name, record.checksum, frames))
        framed = Cache(self.name, self._folder, framing)
        return framed.built(jobs, self._builder.info.metadata["graded"])

    @functools.cached_property
    def _examples(self) -> Mapping[str, list[dict[str, np.ndarray]]]:
        return self._builder.as_data_source()

    def _cut_into_frames(self, record: Record, framing: Framing) -> list[EncodedPhoto]:
        native = self.read(record)
        if framing.name == "retina":
            return [_retina_frame(record.name, native, framing.diameter)]
        size = framing.size(tuple(record.size))
        images = cut(resize_photo(native.image, size), framing.grid)
        planes = cut(np.stack([resize_mask(p, size) for p in native.planes()]), framing.grid, 1)
        return [
            EncodedPhoto(encode_png(np.asarray(image)), np.asarray(masks))
            for image, masks in zip(images, planes, strict=True)
        ]


class Dataset:
    """The frames of one or several data sets."""

    classes = CLASSES

    def __init__(self, caches: Sequence[Cache]) -> None:
        self._caches = {cache.key: cache for cache in caches}
        self.name = "+".join(cache.name for cache in caches)
        self.framing = caches[0].framing
        self.records = [record for cache in caches for record in cache.records]

    def read(self, record: Record) -> Frame:
        return self._caches[record.source].read(record)

    def framed(self, framing: Framing) -> "Dataset":
        """These native photos under another framing, built on first use."""
        return Dataset([cache.framed(framing) for cache in self._caches.values()])


def _retina_frame(name: str, native: Frame, diameter: float) -> EncodedPhoto:
    try:
        view = retina_view(native.image, find_retina(native.image), (diameter,) * 2, flat=True)
    except NoRetinaError as error:
        raise DrjaxError(f"No retina was found in {name}: {error}. Remove that photo.") from error
    return EncodedPhoto(encode_png(view.image), np.stack(list(map(view.coverage, native.planes()))))
