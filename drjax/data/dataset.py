"""Random access to cached data sets."""

import dataclasses
import functools
import logging
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import UInt8

from drjax.classes import CLASSES, is_disc, merged, positions
from drjax.data import lesion_free, own
from drjax.data.builders import BUILDERS, Job, Record
from drjax.data.collection import EncodedPhoto, LabelledPhoto
from drjax.data.frames import frames_of
from drjax.data.framing import Framing
from drjax.data.images import HALF_COVERED, Coverage, Planes, Rgb, decode_photo, encode_png
from drjax.data.retina import NoRetinaError
from drjax.errors import Problems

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
    """One framing of one data set, in the TFDS data directory.

    Args:
        photos: by name, for a cache that holds no images itself.
    """

    def __init__(
        self,
        name: str,
        folder: Path,
        framing: Framing = _NATIVE,
        photos: Mapping[str, LabelledPhoto] | None = None,
    ) -> None:
        self.name, self.key, self.framing, self._folder = name, folder.name, framing, folder
        self._builder, self._photos = BUILDERS[name](folder, framing), photos or {}

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(self._builder.info.metadata.get("classes", CLASSES))

    @functools.cached_property
    def records(self) -> list[Record]:
        metadata = self._builder.info.metadata

        def record(ungraded: Sequence[str] = (), **facts: Any) -> Record:
            graded = tuple(c in metadata["graded"] and c not in ungraded for c in self.classes)
            is_healthy = self.name == lesion_free.NAME
            return Record(**facts, source=self.key, graded=graded, lesion_free=is_healthy)

        return [record(**facts) for facts in metadata["records"]]

    def read(self, record: Record) -> Frame:
        example = self._examples[record.split][record.index]
        content = example["image"].tobytes() or self._photos[record.name].content()
        return Frame(decode_photo(content, record.name), example["planes"], self.framing.is_flat)

    def built(
        self, jobs: Mapping[str, list[Job]], problems: Sequence[str] = (), **about: Sequence[str]
    ) -> "Cache":
        """`problems` are those already known. `about` gives `classes`, and the `graded` ones."""
        if self._builder.is_prepared() and "classes" not in self._builder.info.metadata:
            # Such a cache also lacks the likenesses that recognise copies.
            shutil.rmtree(self._builder.data_dir, ignore_errors=True)
            self._builder = BUILDERS[self.name](self._folder, self.framing)
        if not self._builder.is_prepared():
            _log.info("Preparing %s, once, in %s", self._builder.info.full_name, self._folder)
            self._builder.build(jobs, problems, **about)
        if problems:
            raise Problems(problems)
        return self

    def framed(self, framing: Framing) -> "Cache":
        # The public sets are each from one camera, and the paper frames them as they are.
        like = framing.typical if self.name == own.NAME else None
        if not like or all(like.is_like(r.size, r.diameter) for r in self.records):
            framing = dataclasses.replace(framing, typical=None)
        if framing == self.framing:
            return self
        jobs: dict[str, list[Job]] = {}
        for record in self.records:
            frames = functools.partial(self._cut_into_frames, record, framing)
            jobs.setdefault(record.split, []).append(Job(record.name, record.checksum, frames))
        graded = self._builder.info.metadata["graded"]
        return Cache(self.name, self._folder, framing).built(
            jobs, graded=graded, classes=self.classes
        )

    @functools.cached_property
    def _examples(self) -> Mapping[str, list[dict[str, np.ndarray]]]:
        return self._builder.as_data_source()

    def _cut_into_frames(self, record: Record, framing: Framing) -> list[EncodedPhoto]:
        native = self.read(record)
        ungraded = [
            c for c, is_graded in zip(self.classes, record.graded, strict=True) if not is_graded
        ]
        try:
            frames = frames_of(native.image, native.planes(), framing)
        except NoRetinaError as error:
            raise NoRetinaError(error.cause, record.name) from error
        return [EncodedPhoto(encode_png(i), masks, {"ungraded": ungraded}) for i, masks in frames]


class Dataset:
    """The frames of one or several data sets, with a plane for each of `classes`.

    By default those are the classes of all sources. One that a source lacks is ungraded there,
    except that lesion-free photos are free of every lesion.
    """

    def __init__(self, caches: Sequence[Cache], classes: Sequence[str] | None = None) -> None:
        self._caches = {cache.key: cache for cache in caches}
        self.name = "+".join(cache.name for cache in caches)
        self.framing = caches[0].framing
        marked = [cache for cache in caches if cache.name != lesion_free.NAME] or caches
        self.classes = tuple(classes or merged(c for cache in marked for c in cache.classes))
        self._planes = {cache.key: positions(self.classes, cache.classes) for cache in caches}
        self.records = [self._aligned(record) for cache in caches for record in cache.records]

    def read(self, record: Record) -> Frame:
        frame, planes = self._caches[record.source].read(record), self._planes[record.source]
        if planes == list(range(len(frame.stored))):
            return frame
        blank = np.zeros_like(frame.stored[0])
        return frame._replace(stored=np.stack(_picked(frame.stored, planes, blank)))

    def framed(self, framing: Framing) -> "Dataset":
        """These native photos under another framing, built on first use."""
        return Dataset([cache.framed(framing) for cache in self._caches.values()], self.classes)

    def with_classes(self, classes: Sequence[str]) -> "Dataset":
        return Dataset(list(self._caches.values()), classes)

    def _aligned(self, record: Record) -> Record:
        planes = self._planes[record.source]
        graded = _picked(record.graded, planes, False)
        if record.lesion_free:
            graded = [not is_disc(name) for name in self.classes]
        pixels = _picked(record.pixels, planes, 0)
        return dataclasses.replace(record, pixels=pixels, graded=tuple(graded))


def _picked(values: Any, planes: Sequence[int | None], missing: Any) -> list[Any]:
    return [missing if plane is None else values[plane] for plane in planes]
