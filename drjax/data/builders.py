"""TFDS builders, which cache a data set as ArrayRecord files without TensorFlow.

`full` holds the photo files as they came. The other framings are made from it.
"""

import contextlib
import dataclasses
import functools
import hashlib
import io
import itertools
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import filelock
import numpy as np
import tensorflow_datasets as tfds

from drjax.data import idrid
from drjax.data.collection import EncodedPhoto
from drjax.data.framing import Framing
from drjax.data.images import HALF_COVERED
from drjax.errors import Problems, noting
from drjax.parallel import in_threads

# Each thread holds a native photo and its masks.
_THREADS = 3
# TFDS holds a whole shard in memory.
_PHOTOS_PER_SHARD = 16


class Job(NamedTuple):
    """One photo to cache: its name, its checksum, and a function that makes its frames."""

    name: str
    checksum: str
    frames: Callable[[], list[EncodedPhoto]]


@dataclasses.dataclass(frozen=True)
class Record:
    """What is known of a cached frame without decoding it."""

    name: str
    split: str
    index: int
    size: Sequence[int]
    pixels: Sequence[int]  # Of each class.
    checksum: str  # Of the photo with its masks.
    digest: str  # Of the image file alone, to recognise it under another name.
    source: str  # The key of its data set's cache.
    graded: Sequence[bool]  # Whether the masks cover each class.
    lesion_free: bool
    patient: str = ""  # Empty if unknown.
    likeness: str = ""  # Of a native photo, to recognise it once re-saved.
    diameter: float | None = None  # Of a native photo's retina, if one was found.


def _config(framing: Framing) -> tfds.core.BuilderConfig:
    return tfds.core.BuilderConfig(name=framing.label)


class _LocalInfo(tfds.core.DatasetInfo):
    def initialize_from_bucket(self) -> None:
        """TFDS would look in Google Cloud Storage, and leave a temporary folder behind."""


class FundusBuilder(tfds.core.ShardBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
    """Examples hold `name`, `image` (an encoded file) and `planes`.

    Those are bit-packed along the rows, or under the `retina` framing each pixel's coverage.
    """

    VERSION = tfds.core.Version("1.0.0")
    BUILDER_CONFIGS: ClassVar = [_config(Framing(name)) for name in ("full", "resized", "patches")]
    HOMEPAGE: ClassVar[str | None] = None

    def __init__(self, data_dir: Path, framing: Framing) -> None:
        named = {config.name: config for config in self.BUILDER_CONFIGS}
        config = named.get(framing.label) or _config(framing)
        super().__init__(data_dir=data_dir, config=config, file_format="array_record")
        self._jobs: Mapping[str, list[Job]] = {}
        self._problems: list[str] = []

    def build(self, jobs: Mapping[str, list[Job]], problems: Sequence[str], **about: Any) -> None:
        """Writes the cache from `jobs`, by split, unless another process just has.

        TFDS renames its folder once it is whole. With any problem, all photos are still tried.
        """
        root = Path(self.data_dir_root)
        root.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(root / "build.lock"):
            if self.is_prepared():
                self.info.read_from_directory(self.data_dir)
                return
            for left_by_a_kill in Path(self.data_dir).parent.glob("incomplete.*"):
                shutil.rmtree(left_by_a_kill)
            self._jobs, self._problems = jobs, list(problems)
            self.info.metadata.update(about, records=[])
            # TFDS would announce a download, though there is none, and nest progress bars.
            muted = io.StringIO()
            with contextlib.redirect_stdout(muted), contextlib.redirect_stderr(muted):
                self.download_and_prepare(
                    download_config=tfds.download.DownloadConfig(try_download_gcs=False)
                )

    def _info(self) -> tfds.core.DatasetInfo:
        tensor = tfds.features.Tensor
        features = {
            "name": tfds.features.Text(),
            "image": tensor(shape=(None,), dtype=np.uint8, encoding="bytes"),
            "planes": tensor(shape=(None, None, None), dtype=np.uint8, encoding="zlib"),
        }
        return _LocalInfo(
            builder=self,
            description=self.__doc__,
            features=tfds.features.FeaturesDict(features),
            homepage=self.HOMEPAGE,
            metadata=tfds.core.MetadataDict(),
            disable_shuffling=True,
        )

    def _download_and_prepare(self, *arguments: Any, **options: Any) -> None:
        super()._download_and_prepare(*arguments, **options)
        if self._problems:
            cached = {facts["name"] for facts in self.info.metadata["records"]}
            names = {job.name for jobs in self._jobs.values() for job in jobs}
            raise Problems(self._problems, names - cached)

    def _shard_iterators_per_split(self, dl_manager: Any) -> dict[str, list[Any]]:
        def shards(split: str, jobs: list[Job]) -> Iterator[Any]:
            indices = itertools.count()
            for start in range(0, len(jobs), _PHOTOS_PER_SHARD):
                part = jobs[start : start + _PHOTOS_PER_SHARD]
                yield functools.partial(self._examples, split, part, indices)

        return {split: list(shards(split, jobs)) for split, jobs in self._jobs.items()}

    def _examples(
        self, split: str, jobs: list[Job], indices: Iterator[int]
    ) -> Iterator[tuple[int, dict[str, Any]]]:
        for frames, problems in in_threads(self._pack, jobs, _THREADS):
            self._problems += problems
            for (example, facts), index in zip(frames, indices, strict=False):
                self.info.metadata["records"].append({"split": split, "index": index, **facts})
                yield index, example

    def _pack(self, job: Job) -> tuple[list[tuple[dict[str, Any], dict[str, Any]]], list[str]]:
        packed = []
        problems: list[str] = []
        with noting(problems):
            for content, planes, known in job.frames():
                is_soft = planes.dtype != bool
                example = {
                    "name": job.name.encode(errors="backslashreplace"),
                    "image": np.frombuffer(content if self.holds_images else b"", np.uint8),
                    "planes": planes if is_soft else np.packbits(planes, axis=-1),
                }
                marked = planes >= HALF_COVERED if is_soft else planes
                facts = {
                    "name": job.name,
                    "size": list(planes.shape[1:]),
                    "pixels": [int(np.count_nonzero(plane)) for plane in marked],
                    "checksum": job.checksum,
                    "digest": hashlib.sha256(content).hexdigest()[:16],
                }
                packed.append((example, {**known, **facts}))
        return packed, problems

    @property
    def holds_images(self) -> bool:
        return True


class Idrid(FundusBuilder):
    """IDRiD's segmentation set, by Porwal, Pachade, Kokare and colleagues (CC BY 4.0)."""

    HOMEPAGE = idrid.HOMEPAGE


class Diaretdb1(FundusBuilder):
    """DIARETDB1, by Kauppi and colleagues, with its confidence maps thresholded at 75%."""


class Synthetic(FundusBuilder):
    """Seeded drawings of fundus photos."""


class LesionFree(FundusBuilder):
    """Photos without masks, which a recipe declares free of lesions."""


class Own(FundusBuilder):
    """A user's own photos and masks."""

    # Raised whenever a mask file comes to be read differently.
    VERSION = tfds.core.Version("1.1.0")

    @property
    def holds_images(self) -> bool:
        """The files themselves may be huge and name patients, so they are read where they lie."""
        return self.builder_config.name != Framing().label


BUILDERS = {builder.name: builder for builder in (Idrid, Diaretdb1, Synthetic, LesionFree, Own)}
