"""The rules for which data a command uses."""

import os
from collections.abc import Sequence
from pathlib import Path

from drjax.config import LesionFreeConfig
from drjax.data import lesion_free, synthetic
from drjax.data.builders import Idrid, Job
from drjax.data.collection import Collection, LabelledPhoto, fingerprint
from drjax.data.dataset import Cache, Dataset
from drjax.data.framing import Framing
from drjax.data.groups import leaks
from drjax.data.search import GET_IDRID, find_collection, open_folder
from drjax.errors import DrjaxError, Problems

Sources = str | Path | Sequence[str | Path] | None


def open_dataset(sources: Sources = None, healthy: LesionFreeConfig | None = None) -> Dataset:
    """The native photos of one or several data sets, each cached on first use.

    Args:
        sources: each a zip, a folder, a manifest or "synthetic". Without any: `DRJAX_DATA`, then an
            IDRiD in the manual folder of the TFDS data directory or already prepared there.
        healthy: whether a source without masks is a set of lesion-free photos.
    """
    collections = find_collections(sources, healthy)
    dataset = combine(list(map(cache_of, collections)) or [_prepared_idrid()])
    if problems := leaks(dataset.records):
        raise Problems(problems)
    return dataset


def find_collections(sources: Sources, healthy: LesionFreeConfig | None) -> list[Collection]:
    """As `open_dataset` finds them. With none, only a prepared IDRiD is left."""
    sources = sources or os.environ.get("DRJAX_DATA")
    if not sources:
        manual = _tfds_directory() / "downloads/manual"
        collection = find_collection(manual, public_only=True) if manual.is_dir() else None
        return [collection] if collection and collection.name == Idrid.name else []
    listed = [sources] if isinstance(sources, str | Path) else sources
    return [_find(source, healthy or LesionFreeConfig()) for source in listed]


def cache_of(collection: Collection, directory: Path | None = None) -> Cache:
    """Builds it on first use, by default in the TFDS data directory."""

    def job(photo: LabelledPhoto) -> Job:
        return Job(photo.name, photo.checksum(), lambda: [photo.read()])

    jobs = {split: list(map(job, photos)) for split, photos in collection.splits.items()}
    # Keyed on content, so a corrected mask is picked up and a moved folder is not cached again.
    key = fingerprint(f"{split}/{j.name}:{j.checksum}" for split in jobs for j in jobs[split])
    photos = {photo.name: photo for photos in collection.splits.values() for photo in photos}
    cache = Cache(collection.name, (directory or _tfds_directory() / "drjax") / key, photos=photos)
    about = {"graded": collection.graded, "classes": collection.classes}
    return cache.built(jobs, collection.problems, **about)


def combine(caches: Sequence[Cache]) -> Dataset:
    if len({cache.key for cache in caches}) < len(caches):
        raise DrjaxError("Two --data sources hold the same data set. Give it once.")
    # In a fixed order, so that the order of the flags changes no run.
    return Dataset(sorted(caches, key=lambda cache: (cache.name == lesion_free.NAME, cache.key)))


def _find(source: str | Path, healthy: LesionFreeConfig) -> Collection:
    if source == "synthetic":
        return synthetic.collection()
    path = Path(source).expanduser()
    if not path.exists():
        raise DrjaxError(f"The data path {path} doesn't exist.\n{GET_IDRID}")
    collection = find_collection(path)
    if collection is None and healthy.enabled:
        collection = lesion_free.read(open_folder(path), healthy.photos)
    if collection is None:
        raise DrjaxError(
            f"{path} holds neither IDRiD, DIARETDB1 nor images/ with masks/ (docs/own_data.md). "
            "For a plain folder of healthy eyes, add --config.data.lesion_free.enabled=true.\n"
            f"{GET_IDRID}"
        )
    return collection


def _tfds_directory() -> Path:
    return Path(os.environ.get("TFDS_DATA_DIR", "~/tensorflow_datasets")).expanduser()


def _prepared_idrid() -> Cache:
    pattern = f"drjax/*/{Idrid.name}/{Framing().label}/{Idrid.VERSION}"
    prepared = [path.parents[2] for path in sorted(_tfds_directory().glob(pattern))]
    if not prepared:
        raise DrjaxError(f"No data set was given, and no IDRiD is prepared.\n{GET_IDRID}")
    if len(prepared) > 1:
        raise DrjaxError(
            f"{len(prepared)} different copies of IDRiD are prepared in {prepared[0].parent}. "
            "Say which you mean with --data=PATH, or delete the outdated ones."
        )
    return Cache(Idrid.name, prepared[0])
