"""A cached data set, and the rules for which one a command uses."""

import functools
import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import UInt8

from drjax.classes import CLASSES
from drjax.data import synthetic
from drjax.data.builders import BUILDERS, Idrid, Job, Record
from drjax.data.collection import Collection, EncodedPhoto, LabelledPhoto, fingerprint
from drjax.data.framing import Framing, cut, resize_mask, resize_photo
from drjax.data.images import Planes, Rgb, decode_photo, encode_png
from drjax.data.search import GET_IDRID, find_collection
from drjax.errors import DrjaxError

_log = logging.getLogger(__name__)
_NATIVE = Framing()


class Frame(NamedTuple):
    """An image with its masks, which stay bit-packed until a part is needed."""

    image: Rgb
    packed: UInt8[np.ndarray, "classes height bytes"]

    def planes(self, rows: slice = slice(None), columns: slice = slice(None)) -> Planes:
        bits = np.unpackbits(self.packed[:, rows], axis=-1, count=self.image.shape[1])
        return bits[..., columns].view(bool)


class Dataset:
    """Random access to one framing of a data set in the TFDS data directory."""

    classes = CLASSES

    def __init__(self, name: str, folder: Path, framing: Framing = _NATIVE) -> None:
        self.name, self._folder = name, folder
        self._builder = BUILDERS[name](folder, framing)

    @functools.cached_property
    def records(self) -> list[Record]:
        return [Record(**facts) for facts in self._builder.info.metadata["records"]]

    @property
    def graded(self) -> np.ndarray:
        """Whether the masks cover each class."""
        return np.isin(self.classes, self._builder.info.metadata["graded"])

    def read(self, record: Record) -> Frame:
        example = self._sources[record.split][record.index]
        return Frame(decode_photo(example["image"].tobytes(), record.name), example["planes"])

    def framed(self, framing: Framing) -> "Dataset":
        """These native photos under another framing, built on first use."""
        framed = Dataset(self.name, self._folder, framing)
        jobs: dict[str, list[Job]] = {}
        for record in self.records:
            frames = functools.partial(self._cut_into_frames, record, framing)
            jobs.setdefault(record.split, []).append(Job(record.name, record.checksum, frames))
        return framed._built(jobs, self._builder.info.metadata["graded"])

    @functools.cached_property
    def _sources(self) -> Mapping[str, list[dict[str, np.ndarray]]]:
        return self._builder.as_data_source()

    def _built(self, jobs: Mapping[str, list[Job]], graded: tuple[str, ...]) -> "Dataset":
        if not self._builder.is_prepared():
            _log.info("Preparing %s, once, in %s", self._builder.info.full_name, self._folder)
            self._builder.build(jobs, graded)
        return self

    def _cut_into_frames(self, record: Record, framing: Framing) -> list[EncodedPhoto]:
        native, size = self.read(record), framing.size(tuple(record.size))
        images = cut(resize_photo(native.image, size), framing.grid)
        planes = cut(np.stack([resize_mask(p, size) for p in native.planes()]), framing.grid, 1)
        return [
            EncodedPhoto(encode_png(np.asarray(image)), np.asarray(masks))
            for image, masks in zip(images, planes, strict=True)
        ]


def open_dataset(source: str | Path | None = None) -> Dataset:
    """The native photos of a data set, cached on first use.

    Args:
        source: a zip, a folder, or "synthetic". Without it: `DRJAX_DATA`, then an IDRiD that is
            in the manual folder of the TFDS data directory or already prepared there.
    """
    source = source or os.environ.get("DRJAX_DATA")
    if source == "synthetic":
        return _cache(synthetic.collection())
    if not source:
        return _known_idrid()
    path = Path(source).expanduser()
    if not path.exists():
        raise DrjaxError(f"The data path {path} doesn't exist.\n{GET_IDRID}")
    collection = find_collection(path)
    if collection is None:
        raise DrjaxError(
            f"{path} holds neither IDRiD's segmentation set nor DIARETDB1.\n{GET_IDRID}"
        )
    return _cache(collection)


def _tfds_directory() -> Path:
    return Path(os.environ.get("TFDS_DATA_DIR", "~/tensorflow_datasets")).expanduser()


def _cache(collection: Collection) -> Dataset:
    def job(photo: LabelledPhoto) -> Job:
        return Job(photo.name, photo.checksum(), lambda: [photo.read()])

    jobs = {split: list(map(job, photos)) for split, photos in collection.splits.items()}
    # Keyed on content, so a corrected mask is picked up and a moved folder is not cached again.
    key = fingerprint(f"{split}/{j.name}:{j.checksum}" for split in jobs for j in jobs[split])
    dataset = Dataset(collection.name, _tfds_directory() / "drjax" / key)
    return dataset._built(jobs, collection.graded)


def _known_idrid() -> Dataset:
    collection = (
        find_collection(manual)
        if (manual := _tfds_directory() / "downloads/manual").is_dir()
        else None
    )
    if collection is not None and collection.name == Idrid.name:
        return _cache(collection)
    pattern = f"drjax/*/{Idrid.name}/{_NATIVE.label}/{Idrid.VERSION}"
    prepared = [path.parents[2] for path in sorted(_tfds_directory().glob(pattern))]
    if not prepared:
        raise DrjaxError(f"No data set was given, and no IDRiD is prepared.\n{GET_IDRID}")
    if len(prepared) > 1:
        raise DrjaxError(
            f"{len(prepared)} different copies of IDRiD are prepared in {prepared[0].parent}. "
            "Say which you mean with --data=PATH, or delete the outdated ones."
        )
    return Dataset(Idrid.name, prepared[0])
