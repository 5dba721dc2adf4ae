"""Makes a sample of a photo's file and its masks' files, in a folder or a zip."""

import functools
import zipfile
import zlib
from collections.abc import Callable, Collection, Mapping, Sequence
from importlib.resources.abc import Traversable

import numpy as np

from drjax._io.files import fingerprint, read_file
from drjax.classes import CLASSES
from drjax.data.dataset import Sample
from drjax.data.images import Masks, Size, read_photo
from drjax.data.masks import decode_indices, decode_mask
from drjax.errors import DrjaxError, Problems, noting

# A file of class indices, and the classes of the indices from 1 up.
IndexedMask = tuple[Traversable, tuple[str, ...]]


def sample_of_files(
    photo: Traversable,
    split: str,
    masks: Mapping[str, Traversable],
    *,
    classes: Sequence[str] = CLASSES,
    unannotated: Collection[str] = (),
    indexed: IndexedMask | None = None,
    decode: Callable[[bytes, str], np.ndarray] = decode_mask,
    declared: str = "",
) -> Sample:
    """Describes a photo without decoding it. A class without a mask is absent from the photo.

    Args:
        masks: a file for each class that has one.
        decode: turns such a file's content and name into a mask.
        declared: what else the sample depends on, for its checksum.
    """

    def read_masks(size: Size) -> Masks:
        marked = np.zeros((len(classes), *size), bool)
        problems: list[str] = []
        if indexed:
            file, names = indexed
            with noting(problems):
                indices = decode_indices(read_file(file), str(file), len(names))
                _check_size(indices, file, size, photo)
                for index, name in enumerate(names, 1):
                    if name in classes:
                        marked[classes.index(name)] = indices == index
        for name, file in masks.items():
            with noting(problems):
                mask = decode(read_file(file), str(file))
                _check_size(mask, file, size, photo)
                marked[classes.index(name)] |= mask
        if problems:
            raise Problems(problems)
        marked[[name in unannotated for name in classes]] = False
        return marked

    # A stored run knows its data by these checksums, so their form must not change.
    files = {"photo": photo, **masks}
    parts = [f"{role}:{_crc(files[role])}" for role in sorted(files)]
    if indexed:
        parts.append(f"{indexed[1]}:{_crc(indexed[0])}")
    if declared:
        parts.append(declared)
    annotated = tuple(name not in unannotated for name in classes)
    read_image = functools.partial(read_photo, photo, str(photo))
    return Sample(photo.name, split, fingerprint(parts), annotated, read_image, read_masks, photo)


def _check_size(mask: np.ndarray, file: Traversable, size: Size, photo: Traversable) -> None:
    if mask.shape != size:
        raise DrjaxError(
            f"{file} is {mask.shape[1]}x{mask.shape[0]}, but its photo {photo.name} is "
            f"{size[1]}x{size[0]}. Save the mask at the photo's size."
        )


def _crc(file: Traversable) -> int:
    # A zip lists its members' CRCs, so it needs no unpacking and agrees with its unpacked folder.
    if isinstance(file, zipfile.Path):
        return file.root.getinfo(file.at).CRC
    try:
        return zlib.crc32(file.read_bytes())
    except OSError:
        return -1  # Reading the sample reports it, among the other problems.
