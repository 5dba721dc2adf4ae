"""Opens the data that a command or a library call was given."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from drjax.classes import merged
from drjax.config import LesionFreeConfig
from drjax.data.cache import FundusBuilder, cached, tfds_directory
from drjax.data.dataset import Dataset
from drjax.data.datasets import GET_IDRID, arrays, find_dataset, healthy, open_folder
from drjax.data.idrid import Idrid, find_idrid, prepared_idrid
from drjax.data.overlap import leaks
from drjax.data.synthetic import drawings
from drjax.errors import DrjaxError, Problems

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
    found = find_datasets(sources, lesion_free, split)
    dataset = combine(list(map(cache_source, found)) or [prepared_idrid()])
    if problems := leaks(dataset.samples):
        raise Problems(problems)
    return dataset


def find_datasets(
    sources: Sources, lesion_free: LesionFreeConfig | None, split: str = "train"
) -> list[Dataset]:
    """Lists the sources' samples, without decoding them. It finds none if only a cache is left."""
    if sources is None:
        sources = os.environ.get("DRJAX_DATA") or None
    if sources is None:
        downloaded = find_idrid(tfds_directory() / "downloads/manual")
        return [downloaded] if downloaded else []
    is_list = isinstance(sources, list | tuple) and sources and all(map(_is_source, sources))
    return [
        _find(source, lesion_free or LesionFreeConfig(), split)
        for source in (sources if is_list else [sources])
    ]


def cache_source(dataset: Dataset, directory: Path | None = None) -> Dataset:
    """Caches one source. IDRiD's cache holds its photos too, so later commands need no --data."""
    return cached(dataset, Idrid if dataset.name == Idrid.name else FundusBuilder, directory)


def combine(datasets: Sequence[Dataset]) -> Dataset:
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
        raise DrjaxError(
            f"{path} holds neither IDRiD, DIARETDB1 nor images/ with masks/ (docs/own_data.md). "
            "For a plain folder of healthy eyes, add --config.data.lesion_free.enabled=true.\n"
            f"{GET_IDRID}"
        )
    return dataset
