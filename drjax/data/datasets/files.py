"""Makes a sample of a photo's file and its masks' files, in a folder or a zip."""

import functools
import zipfile
import zlib
from collections.abc import Callable, Collection, Mapping, Sequence
from importlib.resources.abc import Traversable
from typing import NamedTuple

import numpy as np

from drjax._io.files import fingerprint, read_file
from drjax.classes import CLASSES
from drjax.data.dataset import Sample
from drjax.data.images import Masks, Size, read_photo
from drjax.data.masks import Mask, decode_mask
from drjax.errors import DrjaxError, Problems, noting


class Layer(NamedTuple):
    """Marks of any classes in one photo, such as an indexed mask's or a file of polygons'.

    Attributes:
        checksum: changes when the marks do.
        read: takes the photo's size, and returns masks by class.
    """

    file: Traversable
    checksum: str
    read: Callable[[Size], Mapping[str, Mask]]


def sample_of_files(
    photo: Traversable,
    split: str,
    masks: Mapping[str, Traversable],
    *,
    classes: Sequence[str] = CLASSES,
    unannotated: Collection[str] = (),
    layers: Sequence[Layer] = (),
    decode: Callable[[bytes, str], Mask] = decode_mask,
    declared: str = "",
) -> Sample:
    """Describes a photo without decoding it. A class without a mask is absent from the photo.

    Args:
        masks: a file for each class that has one.
        decode: turns such a file's content and name into a mask.
        declared: what else the sample depends on, for its checksum.
    """
    plain = [class_layer(name, masks[name], decode) for name in masks]

    def read_masks(size: Size) -> Masks:
        marked = np.zeros((len(classes), *size), bool)
        problems: list[str] = []
        for layer in (*layers, *plain):
            with noting(problems):
                for name, mask in layer.read(size).items():
                    check_size(mask.shape, layer.file, size, photo.name)
                    if name in classes and name not in unannotated:
                        marked[classes.index(name)] |= mask
        if problems:
            raise Problems(problems)
        return marked

    # A stored run knows its data by these checksums, so their form must not change.
    by_role = dict(zip(masks, (layer.checksum for layer in plain), strict=True))
    by_role["photo"] = f"photo:{crc(photo)}"
    parts = [*(by_role[role] for role in sorted(by_role)), *(layer.checksum for layer in layers)]
    checksum = fingerprint([*parts, declared] if declared else parts)
    annotated = tuple(name not in unannotated for name in classes)
    read_image = functools.partial(read_photo, photo, str(photo))
    return Sample(photo.name, split, checksum, annotated, read_image, read_masks, photo)


def class_layer(name: str, file: Traversable, decode: Callable[[bytes, str], Mask]) -> Layer:
    """Returns the layer of a file that marks one class."""
    return Layer(file, f"{name}:{crc(file)}", lambda _: {name: decode(read_file(file), str(file))})


def check_size(shape: Sequence[int], file: Traversable, size: Size, photo: str) -> None:
    if tuple(shape) != size:
        raise DrjaxError(
            f"{file} is {shape[1]}x{shape[0]}, but its photo {photo} is {size[1]}x{size[0]}. "
            "Save the marks at the photo's size, as a viewer shows it."
        )


def crc(file: Traversable) -> int:
    # A zip lists its members' CRCs, so it needs no unpacking and agrees with its unpacked folder.
    if isinstance(file, zipfile.Path):
        return file.root.getinfo(file.at).CRC
    try:
        return zlib.crc32(file.read_bytes())
    except OSError:
        return -1  # Reading the sample reports it, among the other problems.
