"""Opens the data that a command or a library call was given."""

import dataclasses
import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from drjax.classes import merged
from drjax.config import LesionFreeConfig
from drjax.data.cache import cached, kept_datasets
from drjax.data.cache_folder import CacheFolder, tfds_directory
from drjax.data.dataset import Dataset
from drjax.data.datasets import (
    GET_IDRID,
    arrays,
    custom,
    find_dataset,
    find_idrid,
    healthy,
    idrid,
    open_folder,
)
from drjax.data.datasets.custom.leftovers import what_was_found
from drjax.data.overlap import leaks
from drjax.data.synthetic import drawings
from drjax.errors import DrjaxError, Problems

_log = logging.getLogger(__name__)

# A path, a list of paths, or anything that `from_arrays` takes or returns.
Sources = Any


def open_dataset(
    sources: Sources = None, lesion_free: LesionFreeConfig | None = None, split: str = "train"
) -> Dataset:
    """Returns the native photos of one or several data sets, each cached on first use.

    Args:
        sources: a zip, a folder, a manifest or "synthetic", or a list of those; or arrays, as for
            `from_arrays`. Without any: `DRJAX_DATA`, then an IDRiD in the manual folder of the TFDS
            data directory, or one already prepared there.
        lesion_free: whether a source without masks is a set of healthy photos.
        split: the split of arrays that declare none.
    """
    dataset = readable_part(sources, lesion_free, split)
    if dataset.problems:
        raise Problems(dataset.problems)
    if unused := dataset.unused:
        _log.warning(
            "%d file(s) are not used, such as %s. `drjax prepare` lists them.",
            len(unused),
            unused[0],
        )
    return dataset


def readable_part(
    sources: Sources, lesion_free: LesionFreeConfig | None, split: str = "train"
) -> Dataset:
    """Returns the photos that can be read, with the faults of the others as its `problems`."""
    # IDRiD's cache holds its photos too, so later commands need no --data.
    parts = [
        cached(each, keep_photos=each.name == idrid.NAME)
        for each in _find_all(sources, lesion_free or LesionFreeConfig(), split)
    ] or [_prepared_idrid()]
    problems = [problem for each in parts for problem in each.problems]
    if not (readable := [each for each in parts if each.samples]):
        raise Problems(problems)
    dataset = _combine(readable)
    unused = [file for each in parts for file in each.unused]
    return dataclasses.replace(dataset, problems=problems + leaks(dataset.samples), unused=unused)


def splits_by_photo(dataset: Dataset) -> bool:
    """Says whether a user's own photos have no known patients to keep together."""
    is_custom = custom.NAME in dataset.name.split("+")
    return is_custom and not any(each.patient for each in dataset.samples if not each.healthy)


def _find_all(sources: Sources, lesion_free: LesionFreeConfig, split: str) -> list[Dataset]:
    """Lists the sources' samples, without decoding them. It finds none if only a cache is left."""
    if sources is None:
        sources = os.environ.get("DRJAX_DATA") or None
    if sources is None:
        downloaded = find_idrid(manual := tfds_directory() / "downloads/manual")
        return [_located(downloaded, manual)] if downloaded else []
    is_list = isinstance(sources, list | tuple) and sources and all(map(_is_source, sources))
    return [_find(source, lesion_free, split) for source in (sources if is_list else [sources])]


def _prepared_idrid() -> Dataset:
    kept = kept_datasets()
    if not kept:
        raise DrjaxError(f"No data set was given, and no IDRiD is prepared.\n{GET_IDRID}")
    if len(kept) > 1:
        raise DrjaxError(
            f"{len(kept)} different copies of IDRiD are prepared in {CacheFolder().path}. "
            "Say which you mean with --data=PATH."
        )
    return kept[0]


def _combine(datasets: Sequence[Dataset]) -> Dataset:
    """Joins cached data sets into one that has the classes of all those with masks."""
    if len({each.samples[0].source for each in datasets}) < len(datasets):
        raise DrjaxError("Two --data sources hold the same data set. Give it once.")
    # In a fixed order, so that the order of the flags changes no run.
    ordered = sorted(datasets, key=lambda each: (each.samples[0].healthy, each.samples[0].source))
    with_masks = [each for each in ordered if not each.samples[0].healthy] or ordered
    classes = merged(name for each in with_masks for name in each.classes)
    samples = [sample for each in ordered for sample in each.with_classes(classes).samples]
    return Dataset("+".join(each.name for each in ordered), classes, samples)


def _is_source(source: Any) -> bool:
    return isinstance(source, str | os.PathLike | Dataset)


def _find(source: Any, lesion_free: LesionFreeConfig, split: str) -> Dataset:
    if isinstance(source, Dataset):
        return source
    if not _is_source(source):
        return arrays.from_arrays(source, split=split)
    if source == "synthetic":
        return drawings()
    path = Path(source).expanduser()
    if not path.exists():
        raise DrjaxError(f"The data path {path} doesn't exist.\n{GET_IDRID}")
    dataset = find_dataset(path)
    if dataset is None and lesion_free.enabled:
        dataset = healthy.read(open_folder(path), lesion_free.photos)
    if dataset is None:
        raise _nothing_found(path)
    return _located(dataset, path)


def _located(dataset: Dataset, path: Path) -> Dataset:
    return dataclasses.replace(dataset, location=str(path.resolve()))


def _nothing_found(path: Path) -> DrjaxError:
    found, advice = what_was_found(open_folder(path))
    if not advice and ("Training Set" in found or found == "no files"):
        advice = GET_IDRID
    advice = advice or (
        "Put photos in images/ and masks in masks/CLASS/, or list both in a manifest. For a plain "
        "folder of healthy eyes, add --config.data.lesion_free.enabled=true."
    )
    return DrjaxError(
        f"{path} holds no photos with masks in a layout of docs/own_data.md. It has {found}.\n"
        f"{advice}"
    )
