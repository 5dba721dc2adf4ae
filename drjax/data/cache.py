"""Caches each photo's masks, measures and frames under a key of its content.

A corrected mask therefore costs only its own photo, and a moved folder costs nothing.
"""

import contextlib
import dataclasses
import functools
import logging
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import cv2
import numpy as np

from drjax._io.console import tracked
from drjax._io.files import digest_of, fingerprint, read_file
from drjax._io.threads import in_threads
from drjax.classes import CLASSES
from drjax.data.cache_folder import CacheFolder, Entry, Listing
from drjax.data.dataset import Dataset, Sample
from drjax.data.framing import Framing
from drjax.data.images import (
    Coverage,
    Masks,
    Rgb,
    Size,
    as_masks,
    decode_photo,
    encode_png,
    without_tags,
)
from drjax.data.overlap import perceptual_hash
from drjax.data.retina import NoRetinaError, find_retina
from drjax.errors import Problems, noting
from drjax.runtime import photo_threads

_log = logging.getLogger(__name__)

# Each thread holds a native photo and its masks.
_THREADS = 3
_NATIVE = Framing()

# What is known of a photo or a frame without decoding it. It holds fields of `Sample`.
Facts = dict[str, Any]


def cached(dataset: Dataset, *, keep_photos: bool = False) -> Dataset:
    """Returns a reader's data set with its samples measured, and their masks quick to read.

    A sample that can't be read is left out, and its faults join the data set's `problems`.

    Args:
        keep_photos: whether to store the photos' pixels too, for `kept_datasets`. A user's own
            may be huge, so they are read where they lie.
    """
    source = fingerprint(f"{s.split}/{s.name}:{s.checksum}" for s in dataset.samples)
    samples = [
        dataclasses.replace(s, source=source, key=fingerprint([dataset.name, s.name, s.checksum]))
        for s in dataset.samples
    ]
    folder, splits = CacheFolder(), sorted({sample.split for sample in samples})
    listing: Listing = {
        # Arrays have no location, so only the latest ones stay cached.
        "location": dataset.location or f"{dataset.name}:{splits}",
        "outlives": keep_photos or not dataset.location,
        "keys": [sample.key for sample in samples],
    }
    folder.hold(listing)

    def measured(sample: Sample) -> list[Sample]:
        facts = folder.facts(sample.key, functools.partial(_native_entry, sample, keep_photos))
        return [_stored(sample, folder, sample.key, 0, facts)]

    measured_samples, problems = _each(measured, samples, listing["keys"], folder)
    problems = [*dataset.problems, *problems]
    if keep_photos and not problems:
        listing["kept"] = [dataset.name, source, [[s.name, s.split, s.checksum] for s in samples]]
    folder.record(listing)
    return dataclasses.replace(dataset, samples=measured_samples, problems=problems)


def kept_datasets() -> list[Dataset]:
    """Returns the different data sets whose photos the cache holds, which need no files."""
    folder = CacheFolder()
    listings = {each["kept"][1]: each for each in folder.listings() if "kept" in each}

    def lost() -> Entry:
        raise Problems([f"The cache in {folder.path} is damaged. Give --data."])

    datasets = []
    for listing in listings.values():
        folder.hold(listing)
        name, source, described = listing["kept"]
        samples = []
        for (photo, split, checksum), key in zip(described, listing["keys"], strict=True):
            # The cache supplies both readers.
            readers: Any = {"read_image": None, "read_masks": None}
            annotated = (True,) * len(CLASSES)
            sample = Sample(photo, split, checksum, annotated, source=source, key=key, **readers)
            samples.append(_stored(sample, folder, key, 0, folder.facts(key, lost)))
        datasets.append(Dataset(name, CLASSES, samples))
    return datasets


def framed(dataset: Dataset, framing: Framing) -> list[Sample]:
    """Returns the frames of a cached data set's photos, which are cut on first use."""
    folder = CacheFolder()
    folder.hold({"keys": [sample.key for sample in dataset.samples]})

    def framing_of(sample: Sample) -> Framing:
        # Where the typical photo changes nothing, runs with other training photos share frames.
        is_typical = framing.typical and framing.typical.is_like(sample.size, sample.diameter)
        return framing.with_typical(None) if is_typical else framing

    def name_of(sample: Sample) -> str:
        # A teacher's soft masks are not yet those of a frame, even at the photo's own size.
        if (own := framing_of(sample)) == _NATIVE and not sample.unlabelled:
            return sample.key
        return f"{sample.key}.{fingerprint([repr(own), *dataset.classes])}"

    def frames(sample: Sample) -> list[Sample]:
        if (name := name_of(sample)) == sample.key:
            return [sample]
        every = folder.facts(name, functools.partial(_frames_entry, sample, framing_of(sample)))
        return [_stored(sample, folder, name, *numbered) for numbered in enumerate(every)]

    cut, problems = _each(frames, dataset.samples, list(map(name_of, dataset.samples)), folder)
    if problems:
        raise Problems(problems)
    return cut


def with_soft_masks(
    samples: Sequence[Sample], key: str, label: Callable[[Sample], Coverage]
) -> list[Sample]:
    """Gives cached photos the masks that `label` makes, at any size. They are kept under `key`."""
    folder = CacheFolder()

    def name_of(sample: Sample) -> str:
        return f"{sample.key}.{fingerprint([key, *sample.absent])}"

    def entry(sample: Sample) -> Entry:
        try:
            return _encoded(0, label(sample), None)
        except NoRetinaError as error:
            raise NoRetinaError(error.cause, sample.name) from error

    def labelled(sample: Sample) -> list[Sample]:
        name = name_of(sample)
        small = _stored(sample, folder, name, 0, folder.facts(name, lambda: entry(sample)))

        def read_masks(size: Size) -> Coverage:
            return np.stack([cv2.resize(mask, size[::-1]) for mask in small.read_masks(size)])

        return [dataclasses.replace(small, key=name, size=sample.size, read_masks=read_masks)]

    done, problems = _each(labelled, samples, list(map(name_of, samples)), folder)
    if problems:
        raise Problems(problems)
    return done


def _each(
    work: Callable[[Sample], list[Sample]],
    samples: Sequence[Sample],
    entries: Sequence[str],
    folder: CacheFolder,
) -> tuple[list[Sample], list[str]]:
    """Tries every photo, so that one round of fixes is enough."""

    def attempt(sample: Sample) -> tuple[list[Sample], list[str]]:
        problems: list[str] = []
        with noting(problems):
            return work(sample), []
        return [], problems

    if new := sum(not folder.has(name) for name in entries):
        _log.info("Preparing %d photo(s), once, in %s", new, folder.path)
        results = list(
            tracked(
                in_threads(attempt, samples, photo_threads(_THREADS)), "Preparing", len(samples)
            )
        )
    else:
        results = list(map(attempt, samples))
    return [s for done, _ in results for s in done], [p for _, faults in results for p in faults]


def _native_entry(sample: Sample, keep_photo: bool) -> Entry:
    image, masks = sample.read()
    content, retina = read_file(sample.file) if sample.file else image.tobytes(), None
    with contextlib.suppress(NoRetinaError):
        retina = find_retina(image)
    facts, parts = _encoded(0, masks, without_tags(content, image) if keep_photo else None)
    facts["fields"] = {
        "digest": digest_of(content),
        "perceptual_hash": perceptual_hash(image, retina),
        "diameter": retina.diameter if retina else None,
    }
    return facts, parts


def _frames_entry(sample: Sample, framing: Framing) -> Entry:
    try:
        frames = framing.frames(*sample.read())
    except NoRetinaError as error:
        raise NoRetinaError(error.cause, sample.name) from error
    each = [_encoded(n, masks, encode_png(image)) for n, (image, masks) in enumerate(frames)]
    return [facts for facts, _ in each], {k: v for _, parts in each for k, v in parts.items()}


def _encoded(
    number: int, masks: Masks | Coverage, image: bytes | None
) -> tuple[Facts, dict[str, bytes]]:
    is_bits = masks.dtype == bool
    facts = {
        "shape": masks.shape,
        "is_bits": is_bits,
        "has_image": image is not None,
        "pixels": [int(np.count_nonzero(mask)) for mask in as_masks(masks)],
    }
    levels = np.packbits(masks) if is_bits else np.ascontiguousarray(masks)
    parts = {f"masks_{number}": zlib.compress(levels.data)}
    return facts, parts if image is None else parts | {f"image_{number}": image}


def _stored(sample: Sample, folder: CacheFolder, name: str, number: int, facts: Facts) -> Sample:
    """Returns the sample with its measures, and with readers of this entry in the cache."""
    shape, is_bits = tuple(facts["shape"]), facts["is_bits"]

    def read_image() -> Rgb:
        return decode_photo(folder.read(name, f"image_{number}"), sample.name)

    def read_masks(size: Size) -> Masks | Coverage:
        levels = np.frombuffer(zlib.decompress(folder.read(name, f"masks_{number}")), np.uint8)
        if is_bits:
            levels = np.unpackbits(levels, count=int(np.prod(shape))).view(bool)
        return levels.reshape(shape)

    return dataclasses.replace(
        sample,
        read_image=read_image if facts["has_image"] else sample.read_image,
        read_masks=read_masks,
        size=(shape[1], shape[2]),
        pixels=tuple(facts["pixels"]),
        **facts.get("fields", {}),
    )
