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
from drjax.data.search import GET_IDRID, find_collection, open_folder
from drjax.errors import DrjaxError

Sources = str | Path | Sequence[str | Path] | None


def open_dataset(sources: Sources = None, healthy: LesionFreeConfig | None = None) -> Dataset:
    """The native photos of one or several data sets, each cached on first use.

    Args:
        sources: each a zip, a folder, or "synthetic". Without any: `DRJAX_DATA`, then an IDRiD
            that is in the manual folder of the TFDS data directory or already prepared there.
        healthy: whether a source without masks is a set of lesion-free photos.
    """
    sources = sources or os.environ.get("DRJAX_DATA")
    if not sources:
        return Dataset([_known_idrid()])
    listed = [sources] if isinstance(sources, str | Path) else sources
    caches = [_cache(_find(source, healthy or LesionFreeConfig())) for source in listed]
    # In a fixed order, so that the order of the flags changes no run.
    dataset = Dataset(sorted(caches, key=lambda cache: (cache.name == lesion_free.NAME, cache.key)))
    first_seen = {record.digest: record for record in reversed(dataset.records)}
    for record in dataset.records:
        if (other := first_seen[record.digest]).source != record.source:
            raise DrjaxError(
                f"{record.name} and {other.name}, from two --data sources, are the same photo. "
                "Remove one."
            )
    if len({cache.key for cache in caches}) < len(caches):
        raise DrjaxError("Two --data sources hold the same data set. Give it once.")
    return dataset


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
            f"{path} holds neither IDRiD's segmentation set nor DIARETDB1. For a plain folder of "
            f"healthy eyes, add --config.data.lesion_free.enabled=true.\n{GET_IDRID}"
        )
    return collection


def _tfds_directory() -> Path:
    return Path(os.environ.get("TFDS_DATA_DIR", "~/tensorflow_datasets")).expanduser()


def _cache(collection: Collection) -> Cache:
    def job(photo: LabelledPhoto) -> Job:
        return Job(photo.name, photo.checksum(), lambda: [photo.read()])

    jobs = {split: list(map(job, photos)) for split, photos in collection.splits.items()}
    # Keyed on content, so a corrected mask is picked up and a moved folder is not cached again.
    key = fingerprint(f"{split}/{j.name}:{j.checksum}" for split in jobs for j in jobs[split])
    return Cache(collection.name, _tfds_directory() / "drjax" / key).built(jobs, collection.graded)


def _known_idrid() -> Cache:
    manual = _tfds_directory() / "downloads/manual"
    collection = find_collection(manual) if manual.is_dir() else None
    if collection is not None and collection.name == Idrid.name:
        return _cache(collection)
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
