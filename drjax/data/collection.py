"""A data set as it is found, before it is cached."""

import dataclasses
import hashlib
import zipfile
import zlib
from collections.abc import Callable, Iterable, Mapping
from importlib.resources.abc import Traversable
from typing import NamedTuple, Protocol

import numpy as np

from drjax.classes import CLASSES
from drjax.data.images import SUFFIXES, Coverage, Planes, decode_mask, decode_photo
from drjax.errors import DrjaxError

_LARGEST_MEMBER = 1 << 30


class EncodedPhoto(NamedTuple):
    content: bytes
    planes: Planes | Coverage


class LabelledPhoto(Protocol):
    @property
    def name(self) -> str: ...

    def checksum(self) -> str:
        """Changes when the photo or any of its masks does."""

    def read(self) -> EncodedPhoto: ...


@dataclasses.dataclass(frozen=True)
class Collection:
    """Photos by split ("train", "test"), with the classes that their masks cover."""

    name: str
    splits: Mapping[str, list[LabelledPhoto]]
    graded: tuple[str, ...] = CLASSES


@dataclasses.dataclass(frozen=True)
class PhotoFiles:
    """A photo and a mask file for each class that it holds, in a folder or a zip."""

    photo: Traversable
    masks: Mapping[str, Traversable]
    decode: Callable[[bytes, str], np.ndarray] = decode_mask

    @property
    def name(self) -> str:
        return self.photo.name

    def checksum(self) -> str:
        files = {"photo": self.photo, **self.masks}
        return fingerprint(f"{role}:{_crc(files[role])}" for role in sorted(files))

    def read(self) -> EncodedPhoto:
        content = _read(self.photo)
        height, width, _ = decode_photo(content, str(self.photo)).shape
        planes = np.zeros((len(CLASSES), height, width), bool)
        for name, file in self.masks.items():
            mask = self.decode(_read(file), str(file))
            if mask.shape != (height, width):
                raise DrjaxError(
                    f"{file} is {mask.shape[1]}x{mask.shape[0]}, but its photo {self.name} is "
                    f"{width}x{height}. Save the mask at the photo's size."
                )
            planes[CLASSES.index(name)] = mask
        return EncodedPhoto(content, planes)


def fingerprint(parts: Iterable[str]) -> str:
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:16]


def children(folder: Traversable) -> list[Traversable]:
    """A folder's entries by name, without hidden files and macOS's resource forks."""
    entries = folder.iterdir() if folder.is_dir() else ()
    visible = (e for e in entries if not e.name.startswith((".", "__MACOSX")))
    return sorted(visible, key=lambda entry: entry.name)


def images_by_stem(folders: Iterable[Traversable]) -> dict[str, Traversable]:
    images: dict[str, Traversable] = {}
    for file in (file for folder in folders for file in children(folder)):
        if file.name.lower().endswith(SUFFIXES):
            stem = file.name.rpartition(".")[0]
            if stem in images:
                raise DrjaxError(f"{file} and {images[stem]} have the same name. Remove one.")
            images[stem] = file
    return images


def _read(file: Traversable) -> bytes:
    try:
        return file.read_bytes()
    except (zipfile.BadZipFile, zlib.error) as error:
        raise DrjaxError(f"{file} is damaged: {error}. Download the zip again.") from error


def _crc(file: Traversable) -> int:
    # A zip lists its members' CRCs, so it needs no unpacking and agrees with its unpacked folder.
    if isinstance(file, zipfile.Path):
        member = file.root.getinfo(file.at)
        if member.file_size > _LARGEST_MEMBER:
            raise DrjaxError(f"{file} unpacks to over the limit of 1 GiB a file.")
        return member.CRC
    return zlib.crc32(file.read_bytes())
