"""The TFDS builder that caches a data set or its frames, and measures each sample as it goes."""

import contextlib
import dataclasses
import functools
import hashlib
import importlib.util
import itertools
import logging
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import tensorflow_datasets as tfds

from drjax._io.files import fingerprint, read_file
from drjax._io.threads import in_threads
from drjax.data.dataset import Dataset, Sample
from drjax.data.features import MasksFeature, PhotoFeature
from drjax.data.framing import Framing
from drjax.data.images import Coverage, Masks, Rgb, as_masks, encode_png
from drjax.data.overlap import perceptual_hash
from drjax.data.retina import NoRetinaError, find_retina
from drjax.errors import Problems, noting

_log = logging.getLogger(__name__)

# Each thread holds a native photo and its masks.
_THREADS = 3
# TFDS holds a whole shard in memory.
_PHOTOS_PER_SHARD = 16
NATIVE = Framing()

Example = dict[str, Any]
# What is known of an example without decoding it. It holds fields of `Sample`.
Facts = dict[str, Any]


@dataclasses.dataclass(eq=False)
class FramingConfig(tfds.core.BuilderConfig):
    framing: Framing = NATIVE


class _LocalInfo(tfds.core.DatasetInfo):
    def initialize_from_bucket(self) -> None:
        """Does nothing, where TFDS would look in Google Cloud Storage."""


class FundusBuilder(tfds.core.ShardBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
    """Fundus photos, or frames cut from them, with a mask for each class."""

    # Raised whenever a file comes to be read, or a frame to be cut, differently.
    VERSION = tfds.core.Version("2.0.0")

    def __init__(self, *, dataset: Dataset | None = None, **options: Any) -> None:
        self._dataset = dataset
        if importlib.util.find_spec("tensorflow") is None:
            options.setdefault("file_format", "array_record")  # TFDS's own default needs it.
        super().__init__(**options)

    @classmethod
    def at(
        cls, folder: Path, dataset: Dataset | None, framing: Framing = NATIVE
    ) -> "FundusBuilder":
        """Returns the builder of a cache in `folder`, which needs no TensorFlow."""
        config = cls.builder_configs.get(framing.label)
        config = config or FramingConfig(name=framing.label, framing=framing)
        return cls(dataset=dataset, data_dir=folder, config=config, file_format="array_record")

    @property
    def framing(self) -> Framing:
        return self.builder_config.framing

    @property
    def holds_images(self) -> bool:
        """A user's own files may be huge and name patients, so they are read where they lie."""
        return self.framing != NATIVE

    def download_and_prepare(self, *, download_config: Any = None, **options: Any) -> None:
        config = download_config or tfds.download.DownloadConfig()
        local = dataclasses.replace(config, try_download_gcs=False)
        super().download_and_prepare(download_config=local, **options)

    def prepare_once(self) -> None:
        """Writes the cache, unless it is there or another process is writing it."""
        if self.is_prepared():
            return
        root = Path(self.data_dir_root)
        _log.info("Preparing the data, once, in %s", root)
        root.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(root / "build.lock"):
            if self.is_prepared():
                self.info.read_from_directory(self.data_dir)
                return
            for left_by_a_kill in Path(self.data_dir).parent.glob("incomplete.*"):
                shutil.rmtree(left_by_a_kill)
            self.download_and_prepare()

    def samples(self, originals: Callable[[Facts], Sample]) -> list[Sample]:
        """Returns the cached samples. `originals` gives the one that each was made from."""
        samples = []
        for facts in self.info.metadata["examples"]:
            original, place = originals(facts), (facts["split"], facts["index"])
            read_image = functools.partial(self._read, "image", *place)
            sample = dataclasses.replace(
                original,
                read_image=read_image if self.holds_images else original.read_image,
                read_masks=functools.partial(self._read_masks, *place),
                size=tuple(facts["size"]),
                pixels=tuple(facts["pixels"]),
                **facts["identity"],
            )
            samples.append(sample)
        return samples

    def _read(self, feature: str, split: str, index: int) -> np.ndarray:
        return self._sources[feature][split][index][feature]

    def _read_masks(self, split: str, index: int, size: Sequence[int]) -> Masks | Coverage:
        return np.moveaxis(self._read("masks", split, index), -1, 0)

    @functools.cached_property
    def _sources(self) -> dict[str, Any]:
        """One data source for each feature, so that reading masks decodes no image."""
        features = set(self.info.features)
        return {
            wanted: self.as_data_source(
                decoders={other: tfds.decode.SkipDecoding() for other in features - {wanted}}
            )
            for wanted in features & {"image", "masks"}
        }

    def _features(self) -> dict[str, Any]:
        coverage = tfds.features.Tensor(shape=(None,) * 3, dtype=np.uint8, encoding="zlib")
        features = {
            "name": tfds.features.Text(),
            "masks": coverage if self.framing.gives_coverage else MasksFeature(),
        }
        return features | ({"image": PhotoFeature()} if self.holds_images else {})

    def _info(self) -> tfds.core.DatasetInfo:
        return _LocalInfo(
            builder=self,
            description=self.__doc__,
            features=tfds.features.FeaturesDict(self._features()),
            metadata=tfds.core.MetadataDict(),
            disable_shuffling=True,
        )

    def _find_dataset(self, dl_manager: Any) -> Dataset:
        assert self._dataset is not None
        return self._dataset

    def _download_and_prepare(self, dl_manager: Any, download_config: Any = None) -> None:
        """Tries every photo, so that one round of fixes is enough, and keeps nothing on a fault."""
        dataset = self._dataset = self._find_dataset(dl_manager)
        self._problems = list(dataset.problems)
        self.info.metadata["examples"] = examples = []  # type: ignore[var-annotated]
        super()._download_and_prepare(dl_manager, download_config)
        if self._problems:
            unread = {sample.name for sample in dataset.samples} - {e["name"] for e in examples}
            raise Problems(self._problems, unread)

    def _shard_iterators_per_split(self, dl_manager: Any) -> dict[str, list[Any]]:
        numbered = list(enumerate(self._find_dataset(dl_manager).samples))
        shards: dict[str, list[Any]] = {}
        for split in dict.fromkeys(sample.split for _, sample in numbered):
            members = [pair for pair in numbered if pair[1].split == split]
            indices = itertools.count()
            shards[split] = [
                functools.partial(self._shard, members[start : start + _PHOTOS_PER_SHARD], indices)
                for start in range(0, len(members), _PHOTOS_PER_SHARD)
            ]
        return shards

    def _shard(
        self, members: list[tuple[int, Sample]], indices: Iterator[int]
    ) -> Iterator[tuple[int, Example]]:
        results = in_threads(self._try_examples, [sample for _, sample in members], _THREADS)
        for (number, sample), (examples, problems) in zip(members, results, strict=True):
            self._problems += problems
            origin = {key: getattr(sample, key) for key in ("name", "split", "checksum")}
            for example, facts in examples:
                index = next(indices)
                facts |= {**origin, "sample": number, "index": index}
                self.info.metadata["examples"].append(facts)
                yield index, example

    def _try_examples(self, sample: Sample) -> tuple[list[tuple[Example, Facts]], list[str]]:
        problems: list[str] = []
        with noting(problems):
            image, masks = sample.read()
            if self.framing == NATIVE:
                return [self._example(sample, image, masks)], []
            try:
                frames = self.framing.frames(image, masks)
            except NoRetinaError as error:
                raise NoRetinaError(error.cause, sample.name) from error
            return [self._example(sample, *frame) for frame in frames], []
        return [], problems

    def _example(
        self, sample: Sample, image: Rgb, masks: Masks | Coverage
    ) -> tuple[Example, Facts]:
        example = {
            "name": sample.name.encode(errors="backslashreplace"),
            "masks": np.moveaxis(masks, 0, -1),
        }
        identity = {}
        if self.framing != NATIVE:
            example["image"] = encode_png(image)
        else:
            content = read_file(sample.file) if sample.file else image.tobytes()
            identity = _identity(image, content)
            if self.holds_images:
                example["image"] = content
        pixels = [int(np.count_nonzero(mask)) for mask in as_masks(masks)]
        return example, {"size": image.shape[:2], "pixels": pixels, "identity": identity}

    def _log_download_bytes(self) -> None:
        """Prints nothing, where TFDS would announce a download though there is none."""

    def _log_download_done(self) -> None:
        """Prints nothing, like `_log_download_bytes`."""


def tfds_directory() -> Path:
    return Path(os.environ.get("TFDS_DATA_DIR", "~/tensorflow_datasets")).expanduser()


def cached(
    dataset: Dataset, builder: type[FundusBuilder] = FundusBuilder, directory: Path | None = None
) -> Dataset:
    """Returns a reader's data set with its samples measured, and its masks quick to read.

    Raises:
        Problems: with all faults of its layout and its files.
    """
    # Keyed on content, so a corrected mask is picked up and a moved folder is not cached again.
    key = fingerprint(f"{s.split}/{s.name}:{s.checksum}" for s in dataset.samples)
    cache = builder.at((directory or tfds_directory() / "drjax") / key, dataset)
    cache.prepare_once()
    if dataset.problems:
        raise Problems(dataset.problems)
    originals = [dataclasses.replace(sample, source=key) for sample in dataset.samples]
    return dataclasses.replace(dataset, samples=cache.samples(lambda f: originals[f["sample"]]))


def framed(dataset: Dataset, framing: Framing) -> list[Sample]:
    """Returns the frames of a cached data set's photos. Each source's are cached on first use."""
    frames: list[Sample] = []
    for source, members in itertools.groupby(dataset.samples, lambda sample: sample.source):
        part = dataclasses.replace(dataset, samples=list(members))
        frames += _frames_of_source(part, source, framing)
    return frames


def _frames_of_source(dataset: Dataset, source: str, framing: Framing) -> Sequence[Sample]:
    photos = dataset.samples
    # Where the typical photo changes nothing, runs with other training photos share the cache.
    if framing.typical and all(framing.typical.is_like(s.size, s.diameter) for s in photos):
        framing = framing.with_typical(None)
    if framing == NATIVE:
        return photos
    folder = tfds_directory() / "drjax" / source / f"frames_{fingerprint(dataset.classes)}"
    cache = FundusBuilder.at(folder, dataset, framing)
    cache.prepare_once()
    return cache.samples(lambda facts: photos[facts["sample"]])


def _identity(image: Rgb, content: bytes) -> Facts:
    retina = None
    with contextlib.suppress(NoRetinaError):
        retina = find_retina(image)
    return {
        "digest": hashlib.sha256(content).hexdigest()[:16],
        "perceptual_hash": perceptual_hash(image, retina),
        "diameter": retina.diameter if retina else None,
    }
