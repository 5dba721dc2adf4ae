"""Photos and masks that a program already holds, as arrays or in a random-access source."""

import functools
import hashlib
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from drjax._io.files import fingerprint
from drjax.classes import CLASSES, NAME_PATTERN, kind
from drjax.data.dataset import Dataset, Sample
from drjax.data.images import Masks, Rgb, Size, as_photo
from drjax.errors import DrjaxError

NAME = "arrays"
_SPLITS = ("train", "validation", "test")
_FORMS = (
    "Give a path; a list or data source of examples with `image` and `masks` or `label`; a dict of "
    "such arrays; a pair of images and masks; or a dict of those by split."
)


def from_arrays(source: Any, *, classes: Sequence[str] = CLASSES, split: str = "train") -> Dataset:
    """Makes a data set that `train` and `evaluate` take as `data`.

    An example is a mapping. Its `image` is RGB `[height, width, 3]`. Its truth is `masks`,
    `[height, width, classes]`, or `label`, `[height, width]` with 0 for background. It may have a
    `name`, a `patient`, and `annotated`, a flag for each class.

    Args:
        source: anything with `len` and indexing that gives examples, such as a list or a TFDS or
            Grain source; a mapping of those keys to arrays with a first axis of photos; a pair of
            images and truth; or a mapping from "train", "validation" and "test" to any of these.
        classes: the names of the masks, or of the labels from 1 up.
        split: the split of a source that names none.
    """
    names = tuple(classes)
    is_valid = all(re.fullmatch(NAME_PATTERN, name) for name in names)
    if isinstance(classes, str) or not is_valid or len(set(map(kind, names))) < len(names):
        raise DrjaxError(f"classes must be a list of different, plain names, not {classes!r}.")
    is_split = isinstance(source, Mapping) and source and all(str(k) in _SPLITS for k in source)
    samples = []
    for name, part in source.items() if is_split else [(split, source)]:
        examples = _examples(part)
        samples += [_sample(examples, index, str(name), names) for index in range(len(examples))]
    if not samples:
        raise DrjaxError(f"The data holds no photo. {_FORMS}")
    return Dataset(NAME, names, samples)


def _examples(source: Any) -> Sequence[Mapping[str, Any]]:
    if isinstance(source, tuple) and len(source) == 2 and not isinstance(source[0], Mapping):
        images, truth = source
        source = {"image": images, "label" if np.ndim(truth[0]) == 2 else "masks": truth}
    if isinstance(source, Mapping):
        if len(lengths := {len(column) for column in source.values()}) != 1:
            raise DrjaxError(f"The data's arrays differ in length: {sorted(lengths)}. {_FORMS}")
        return [dict(zip(source, row, strict=True)) for row in zip(*source.values(), strict=True)]
    if not (hasattr(source, "__len__") and hasattr(source, "__getitem__")):
        raise DrjaxError(f"A {type(source).__name__} allows no random access. {_FORMS}")
    return source


def _sample(
    examples: Sequence[Mapping[str, Any]], index: int, split: str, classes: tuple[str, ...]
) -> Sample:
    example = examples[index]
    try:
        if not (isinstance(example, Mapping) and "image" in example):
            raise DrjaxError(f"It has no `image`. {_FORMS}")
        image = as_photo(example["image"])
        masks = _masks(example, len(classes), (image.shape[0], image.shape[1]))
        annotated = _annotated(example, len(classes))
    except DrjaxError as error:
        raise DrjaxError(f"Example {index} of the {split} data: {error}") from error
    name = _text(example.get("name", f"{split}_{index}"))
    # Examples of one name, such as a photo's four patches, stay on one side of a drawn split.
    patient = _text(example.get("patient", f"{split}/{name}" if "name" in example else ""))
    content = hashlib.sha256(image.data)
    content.update(np.packbits(masks).data)
    checksum = fingerprint([content.hexdigest(), repr((image.shape, classes, annotated, patient))])
    return Sample(
        name,
        split,
        checksum,
        annotated,
        functools.partial(_read_image, examples, index),
        lambda size: _masks(examples[index], len(classes), size),
        patient=patient,
    )


def _read_image(examples: Sequence[Mapping[str, Any]], index: int) -> Rgb:
    return as_photo(examples[index]["image"])


def _masks(example: Mapping[str, Any], classes: int, size: Size) -> Masks:
    if "masks" in example:
        given = np.asarray(example["masks"])
        if given.shape != (*size, classes):
            raise DrjaxError(
                f"Its masks are {given.shape}, not {(*size, classes)}. For other classes than "
                "IDRiD's, pass from_arrays(data, classes=[...])."
            )
        # Masks come as 0 and 1 or as 0 and 255, and with soft edges.
        marked = given if given.dtype == bool else given > max(given.max(), 1) / 2
        masks = np.moveaxis(marked, -1, 0)
    elif "label" in example:
        label = np.asarray(example["label"])
        if label.shape != size or not np.isin(label, range(classes + 1)).all():
            raise DrjaxError(f"Its label must be {size}, with whole numbers from 0 to {classes}.")
        masks = label == np.arange(1, classes + 1)[:, None, None]
    else:
        raise DrjaxError("It has neither `masks` nor `label`.")
    annotated = np.array(_annotated(example, classes))
    return np.ascontiguousarray(masks & annotated[:, None, None])


def _annotated(example: Mapping[str, Any], classes: int) -> tuple[bool, ...]:
    flags = np.asarray(example.get("annotated", np.ones(classes)), bool)
    if flags.shape != (classes,):
        raise DrjaxError(f"Its `annotated` must be {classes} flags, not {flags.shape}.")
    return tuple(flags.tolist())


def _text(value: Any) -> str:
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
