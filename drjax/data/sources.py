"""Opens the data that a command or a library call was given."""

import dataclasses
import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from drjax.classes import merged
from drjax.config import DataConfig
from drjax.data.cache import cached, kept_datasets
from drjax.data.cache_folder import CacheFolder, tfds_directory
from drjax.data.dataset import Dataset
from drjax.data.datasets import (
    GET_IDRID,
    arrays,
    custom,
    find_dataset,
    find_idrid,
    graded,
    idrid,
    open_folder,
    unmasked,
)
from drjax.data.datasets.custom.leftovers import what_was_found
from drjax.data.listing import files_below
from drjax.data.overlap import leaks, repeats
from drjax.data.synthetic import drawings
from drjax.errors import DrjaxError, Problems

_log = logging.getLogger(__name__)

# A path, a list of paths, or anything that `from_arrays` takes or returns.
Sources = Any


def open_dataset(
    sources: Sources = None, config: DataConfig | None = None, split: str = "train"
) -> Dataset:
    """Returns the native photos of one or several data sets, each cached on first use.

    Args:
        sources: a zip, a folder, a manifest or "synthetic", or a list of those; or arrays, as for
            `from_arrays`. Without any: `DRJAX_DATA`, then an IDRiD in the manual folder of the TFDS
            data directory, or one already prepared there.
        config: says whether a plain folder of photos is healthy, or is for a teacher to label.
        split: the split of arrays that declare none.
    """
    dataset = readable_part(sources, config, split)
    if dataset.problems:
        raise Problems(dataset.problems)
    if unused := dataset.unused:
        _log.warning(
            "%d file(s) are not used, such as %s. `drjax prepare` lists them.",
            len(unused),
            unused[0],
        )
    return dataset


def readable_part(sources: Sources, config: DataConfig | None, split: str = "train") -> Dataset:
    """Returns the photos that can be read, with the faults of the others as its `problems`."""
    # IDRiD's cache holds its photos too, so later commands need no --data.
    parts = [
        cached(each, keep_photos=each.name == idrid.NAME)
        for each in _find_all(sources, config or DataConfig(), split)
    ] or [_prepared_idrid()]
    problems = [problem for each in parts for problem in each.problems]
    if not (readable := [each for each in parts if each.samples]):
        raise Problems(problems)
    dataset = _without_repeats(_combine(readable))
    if not dataset.samples:
        raise DrjaxError("None of these photos has masks. Add a data set with masks to --data.")
    unused = [file for each in parts for file in each.unused]
    return dataclasses.replace(dataset, problems=problems + leaks(dataset.samples), unused=unused)


def splits_by_photo(dataset: Dataset) -> bool:
    """Says whether a user's own photos have no known patients to keep together."""
    is_custom = custom.NAME in dataset.name.split("+")
    return is_custom and not any(each.patient for each in dataset.samples if each.has_masks)


def _find_all(sources: Sources, config: DataConfig, split: str) -> list[Dataset]:
    """Lists the sources' samples, without decoding them. It finds none if only a cache is left."""
    if sources is None:
        sources = os.environ.get("DRJAX_DATA") or None
    if sources is None:
        downloaded = find_idrid(manual := tfds_directory() / "downloads/manual")
        return [_located(downloaded, manual)] if downloaded else []
    is_list = isinstance(sources, list | tuple) and sources and all(map(_is_source, sources))
    return [_find(source, config, split) for source in (sources if is_list else [sources])]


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
    ordered = sorted(
        datasets, key=lambda each: (not each.samples[0].has_masks, each.samples[0].source)
    )
    with_masks = [each for each in ordered if each.samples[0].has_masks] or ordered
    classes = merged(name for each in with_masks for name in each.classes)
    samples = [sample for each in ordered for sample in each.with_classes(classes).samples]
    return Dataset("+".join(each.name for each in ordered), classes, samples)


def _without_repeats(dataset: Dataset) -> Dataset:
    """Leaves out photos without masks that repeat others, and sets the unlabelled ones apart."""
    repeated = repeats(dataset.samples)
    if repeated:
        copy, original = (dataset.samples[index].name for index in min(repeated.items()))
        _log.info(
            "Left out %d photo(s) without masks that repeat others, such as %s, which is %s.",
            *(len(repeated), copy, original),
        )
    kept = [sample for index, sample in enumerate(dataset.samples) if index not in repeated]
    return dataclasses.replace(
        dataset,
        samples=[sample for sample in kept if not sample.unlabelled],
        unlabelled=[sample for sample in kept if sample.unlabelled],
    )


def _is_source(source: Any) -> bool:
    return isinstance(source, str | os.PathLike | Dataset)


def _find(source: Any, config: DataConfig, split: str) -> Dataset:
    if isinstance(source, Dataset):
        return source
    if not _is_source(source):
        return arrays.from_arrays(source, split=split)
    if source == "synthetic":
        return drawings()
    path = Path(source).expanduser()
    if not path.exists():
        raise DrjaxError(f"The data path {path} doesn't exist.\n{GET_IDRID}")
    return _located(find_dataset(path) or _without_masks(path, config), path)


def _without_masks(path: Path, config: DataConfig) -> Dataset:
    root, lesion_free = open_folder(path), config.lesion_free
    files = files_below(root)
    if lesion_free.enabled and lesion_free.photos:
        return unmasked.read(root, files, healthy=True, names=lesion_free.photos)
    if dataset := graded.read(root, files):
        return dataset
    if lesion_free.enabled and config.self_training.teacher:
        raise DrjaxError(
            f"The photos in {path} could be healthy eyes, or be for the teacher to label. Add "
            "--config.data.lesion_free.enabled=false, and give healthy eyes grade 0 in a "
            "grades.csv."
        )
    if lesion_free.enabled or config.self_training.teacher:
        return unmasked.read(root, files, healthy=lesion_free.enabled)
    raise _nothing_found(path)


def _located(dataset: Dataset, path: Path) -> Dataset:
    return dataclasses.replace(dataset, location=str(path.resolve()))


def _nothing_found(path: Path) -> DrjaxError:
    found, advice = what_was_found(open_folder(path))
    if not advice and ("Training Set" in found or found == "no files"):
        advice = GET_IDRID
    advice = advice or (
        "Put photos in images/ and masks in masks/CLASS/, or list both in a manifest. For a plain "
        "folder of healthy eyes, add --config.data.lesion_free.enabled=true. For one of any eyes, "
        "add --config.data.self_training.teacher=MODEL."
    )
    return DrjaxError(
        f"{path} holds no photos with masks in a layout of docs/own_data.md. It has {found}.\n"
        f"{advice}"
    )
