"""A data set as it is found, before it is cached."""

import contextlib
import dataclasses
import hashlib
import zipfile
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib.resources.abc import Traversable
from typing import Any, NamedTuple, Protocol

import numpy as np

from drjax.classes import CLASSES
from drjax.data.images import Coverage, Planes, Rgb, decode_photo
from drjax.data.likeness import likeness
from drjax.data.masks import decode_indices, decode_mask
from drjax.data.retina import NoRetinaError, find_retina
from drjax.errors import DrjaxError, Problems, noting
from drjax.files import read_file

# The split of a data set that declares none.
UNSPLIT = "unsplit"


class EncodedPhoto(NamedTuple):
    content: bytes
    planes: Planes | Coverage
    facts: Mapping[str, Any]  # Fields of its `Record`.


class LabelledPhoto(Protocol):
    @property
    def name(self) -> str: ...

    def checksum(self) -> str:
        """Changes when the photo, any of its masks or what is declared of it does."""

    def content(self) -> bytes:
        """The photo's file."""

    def read(self) -> EncodedPhoto: ...


@dataclasses.dataclass(frozen=True)
class Collection:
    """Photos by split, with their classes, those that the masks cover, and faults of the layout."""

    name: str
    splits: Mapping[str, list[LabelledPhoto]]
    graded: tuple[str, ...] = CLASSES
    classes: tuple[str, ...] = CLASSES
    problems: Sequence[str] = ()

    def without(self, names: set[str]) -> "Collection":
        """The other photos, taken as free of problems."""
        kept = {s: [p for p in photos if p.name not in names] for s, photos in self.splits.items()}
        splits = {split: photos for split, photos in kept.items() if photos}
        return dataclasses.replace(self, splits=splits, problems=())


class IndexedMask(NamedTuple):
    file: Traversable
    classes: tuple[str, ...]  # Of the indices from 1 up.


@dataclasses.dataclass(frozen=True)
class PhotoFiles:
    """A photo and a mask file for each class that it holds, in a folder or a zip."""

    photo: Traversable
    masks: Mapping[str, Traversable]
    decode: Callable[[bytes, str], np.ndarray] = decode_mask
    classes: tuple[str, ...] = CLASSES
    indexed: IndexedMask | None = None
    # What a user's data set says of it: `name`, `patient` and `ungraded`.
    declared: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.declared.get("name", self.photo.name)

    def checksum(self) -> str:
        files = {"photo": self.photo, **self.masks}
        parts = [f"{role}:{_crc(files[role])}" for role in sorted(files)]
        if self.indexed:
            parts.append(f"{self.indexed.classes}:{_crc(self.indexed.file)}")
        if self.declared:
            parts.append(f"{self.classes}:{self.declared}")
        return fingerprint(parts)

    def content(self) -> bytes:
        return read_file(self.photo)

    def read(self) -> EncodedPhoto:
        content = self.content()
        image = decode_photo(content, str(self.photo))
        planes = np.zeros((len(self.classes), *image.shape[:2]), bool)
        problems: list[str] = []
        if self.indexed:
            file, names = self.indexed
            with noting(problems):
                indices = decode_indices(read_file(file), str(file), len(names))
                self._check_size(indices, file, image)
                for index, name in enumerate(names, 1):
                    if name in self.classes:
                        planes[self.classes.index(name)] = indices == index
        for name, file in self.masks.items():
            with noting(problems):
                mask = self.decode(read_file(file), str(file))
                self._check_size(mask, file, image)
                planes[self.classes.index(name)] |= mask
        if problems:
            raise Problems(problems)
        planes[np.isin(self.classes, self.declared.get("ungraded", ()))] = False
        return EncodedPhoto(content, planes, {**facts_of(image), **self.declared})

    def _check_size(self, mask: np.ndarray, file: Traversable, image: Rgb) -> None:
        if mask.shape != image.shape[:2]:
            raise DrjaxError(
                f"{file} is {mask.shape[1]}x{mask.shape[0]}, but its photo {self.name} is "
                f"{image.shape[1]}x{image.shape[0]}. Save the mask at the photo's size."
            )


def facts_of(image: Rgb) -> dict[str, Any]:
    retina = None
    with contextlib.suppress(NoRetinaError):
        retina = find_retina(image)
    return {"likeness": likeness(image, retina), "diameter": retina and retina.diameter}


def fingerprint(parts: Iterable[str]) -> str:
    return hashlib.sha256("\n".join(parts).encode(errors="backslashreplace")).hexdigest()[:16]


def _crc(file: Traversable) -> int:
    # A zip lists its members' CRCs, so it needs no unpacking and agrees with its unpacked folder.
    if isinstance(file, zipfile.Path):
        return file.root.getinfo(file.at).CRC
    try:
        return zlib.crc32(file.read_bytes())
    except OSError:
        return -1  # `read` reports it, among the other problems.
