"""IDRiD for TensorFlow Datasets. Importing this module registers it under the name `idrid`.

import drjax.data.idrid

source = tfds.data_source("idrid/resized", split="test")
"""

import dataclasses
import functools
import importlib.util
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import tensorflow_datasets as tfds

from drjax._io.files import read_file
from drjax._io.threads import in_threads
from drjax.classes import CLASSES, precedence
from drjax.data.dataset import Sample
from drjax.data.datasets import find_idrid, idrid
from drjax.data.features import MasksFeature, PhotoFeature
from drjax.data.framing import Framing
from drjax.data.images import encode_png, without_tags
from drjax.errors import DrjaxError, Problems
from drjax.ops.labels import label_map

# TFDS holds a whole shard in memory.
_PHOTOS_PER_SHARD = 16

Example = dict[str, Any]


class _LocalInfo(tfds.core.DatasetInfo):
    def initialize_from_bucket(self) -> None:
        """Does nothing, where TFDS would look in Google Cloud Storage."""


class Idrid(tfds.core.ShardBasedBuilder):
    """IDRiD's segmentation set, by Porwal, Pachade, Kokare and colleagues (CC BY 4.0).

    An example has the photo's `name`, its `image`, `masks` of MA, HE, EX, SE and OD in that order,
    and the six-way `label`, which is 0 for background and 1 to 5 for those classes.
    """

    VERSION = tfds.core.Version("2.0.0")
    MANUAL_DOWNLOAD_INSTRUCTIONS = f"Download 'A. Segmentation.zip' from {idrid.HOMEPAGE}."
    # Each is named after its framing.
    BUILDER_CONFIGS: ClassVar = [
        tfds.core.BuilderConfig(name="full", description="Native photos."),
        tfds.core.BuilderConfig(name="resized", description="1024x2048."),
        tfds.core.BuilderConfig(name="patches", description="Quadrants of 2048x4096."),
    ]

    def __init__(self, **options: Any) -> None:
        if importlib.util.find_spec("tensorflow") is None:
            options.setdefault("file_format", "array_record")  # TFRecord needs TensorFlow.
        super().__init__(**options)

    def download_and_prepare(self, *, download_config: Any = None, **options: Any) -> None:
        config = download_config or tfds.download.DownloadConfig()
        local = dataclasses.replace(config, try_download_gcs=False)
        super().download_and_prepare(download_config=local, **options)

    def _info(self) -> tfds.core.DatasetInfo:
        features = {
            "name": tfds.features.Text(),
            "image": PhotoFeature(),
            "masks": MasksFeature(len(CLASSES)),
            "label": tfds.features.Tensor(shape=(None, None), dtype=np.uint8, encoding="zlib"),
        }
        return _LocalInfo(
            builder=self,
            description=self.__doc__,
            features=tfds.features.FeaturesDict(features),
            disable_shuffling=True,
        )

    def _shard_iterators_per_split(self, dl_manager: Any) -> dict[str, list[Any]]:
        dataset = find_idrid(Path(dl_manager.manual_dir))
        if dataset is None:
            raise DrjaxError(
                f"{dl_manager.manual_dir} holds no IDRiD. {self.MANUAL_DOWNLOAD_INSTRUCTIONS}"
            )
        if dataset.problems:
            raise Problems(dataset.problems)
        shards = {}
        for split, of_split in itertools.groupby(dataset.samples, lambda sample: sample.split):
            samples = list(of_split)
            shards[split] = [
                functools.partial(self._shard, samples[start : start + _PHOTOS_PER_SHARD])
                for start in range(0, len(samples), _PHOTOS_PER_SHARD)
            ]
        return shards

    def _shard(self, samples: Sequence[Sample]) -> Iterator[tuple[int, Example]]:
        return enumerate(itertools.chain.from_iterable(in_threads(self._examples, samples, 2)))

    def _examples(self, sample: Sample) -> list[Example]:
        photo, masks = sample.read()
        framing = Framing(self.builder_config.name)
        if framing.name == "full" and sample.file:
            frames = [(without_tags(read_file(sample.file), photo), masks)]
        else:
            frames = [(encode_png(image), truth) for image, truth in framing.frames(photo, masks)]
        return [
            {
                "name": sample.name,
                "image": image,
                "masks": np.moveaxis(truth, 0, -1),
                "label": np.asarray(label_map(truth, precedence(CLASSES))),
            }
            for image, truth in frames
        ]
