"""TFDS builders, which cache a data set as ArrayRecord files without TensorFlow.

`full` holds the photo files as they came. The other framings are made from it.
"""

import contextlib
import dataclasses
import hashlib
import io
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import filelock
import numpy as np
import tensorflow_datasets as tfds

from drjax.data import idrid
from drjax.data.collection import EncodedPhoto
from drjax.data.framing import Framing
from drjax.data.images import HALF_COVERED
from drjax.errors import DrjaxError

# Pillow, zlib and XLA release the GIL. Each thread holds a native photo and its masks.
_THREADS = 4
# A little beyond this, TFDS spills a split to disk with TensorFlow.
_LARGEST_SPLIT = 1e9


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


def _config(framing: Framing) -> tfds.core.BuilderConfig:
    return tfds.core.BuilderConfig(name=framing.label)


class FundusBuilder(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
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

    def build(self, jobs: Mapping[str, list[Job]], graded: Sequence[str]) -> None:
        """Writes the cache from `jobs`, by split, unless another process just has."""
        root = Path(self.data_dir_root)
        root.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(root / "build.lock"):
            if self.is_prepared():
                self.info.read_from_directory(self.data_dir)
                return
            self._jobs = jobs
            self.info.metadata.update(graded=list(graded), records=[])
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
        return tfds.core.DatasetInfo(
            builder=self,
            description=self.__doc__,
            features=tfds.features.FeaturesDict(features),
            homepage=self.HOMEPAGE,
            metadata=tfds.core.MetadataDict(),
            disable_shuffling=True,
        )

    def _split_generators(self, dl_manager: Any) -> dict[str, Iterator[Any]]:
        return {split: self._generate_examples(split) for split in self._jobs}

    def _generate_examples(self, split: str) -> Iterator[tuple[int, dict[str, Any]]]:
        pool = ThreadPoolExecutor(_THREADS)
        try:
            packed = (frame for frames in pool.map(_pack, self._jobs[split]) for frame in frames)
            written = 0
            for index, (example, facts) in enumerate(packed):
                written += example["image"].nbytes
                if written > _LARGEST_SPLIT:
                    is_native = self.builder_config.name == Framing().label
                    advice = (
                        "Divide it among several --data."
                        if is_native
                        else "Lower --config.data.scale."
                    )
                    raise DrjaxError(
                        f"The {split} split of {self.info.full_name} passes the cache's limit of "
                        f"1 GB. {advice}"
                    )
                self.info.metadata["records"].append({"split": split, "index": index, **facts})
                yield index, example
        finally:
            pool.shutdown(cancel_futures=True)


def _pack(job: Job) -> list[tuple[dict[str, Any], dict[str, Any]]]:
    packed = []
    for content, planes in job.frames():
        image = np.frombuffer(content, np.uint8)
        is_soft = planes.dtype != bool
        stored = planes if is_soft else np.packbits(planes, axis=-1)
        example = {"name": job.name, "image": image, "planes": stored}
        marked = planes >= HALF_COVERED if is_soft else planes
        facts = {
            "name": job.name,
            "size": list(planes.shape[1:]),
            "pixels": [int(np.count_nonzero(plane)) for plane in marked],
            "checksum": job.checksum,
            "digest": hashlib.sha256(content).hexdigest()[:16],
        }
        packed.append((example, facts))
    return packed


class Idrid(FundusBuilder):
    """IDRiD's segmentation set, by Porwal, Pachade, Kokare and colleagues (CC BY 4.0)."""

    HOMEPAGE = idrid.HOMEPAGE


class Diaretdb1(FundusBuilder):
    """DIARETDB1, by Kauppi and colleagues, with its confidence maps thresholded at 75%."""


class Synthetic(FundusBuilder):
    """Seeded drawings of fundus photos."""


class LesionFree(FundusBuilder):
    """Photos without masks, which a recipe declares free of lesions."""


BUILDERS = {builder.name: builder for builder in (Idrid, Diaretdb1, Synthetic, LesionFree)}
