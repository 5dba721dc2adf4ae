"""IDRiD for TensorFlow Datasets. Importing this module registers it under the name `idrid`.

import drjax.data.idrid

source = tfds.data_source("idrid/resized", split="test")
"""

from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import tensorflow_datasets as tfds

from drjax.classes import CLASSES, precedence
from drjax.data import datasets
from drjax.data.cache import Example, Facts, FramingConfig, FundusBuilder, tfds_directory
from drjax.data.dataset import Dataset, Sample
from drjax.data.datasets import idrid
from drjax.data.features import MasksFeature
from drjax.data.framing import Framing
from drjax.data.images import Masks, Rgb
from drjax.errors import DrjaxError
from drjax.ops.labels import label_map


class Idrid(FundusBuilder):
    """IDRiD's segmentation set, by Porwal, Pachade, Kokare and colleagues (CC BY 4.0).

    An example has the photo's `name`, its `image`, `masks` of MA, HE, EX, SE and OD in that order,
    and the six-way `label`, which is 0 for background and 1 to 5 for those classes.
    """

    MANUAL_DOWNLOAD_INSTRUCTIONS = f"Download 'A. Segmentation.zip' from {idrid.HOMEPAGE}."
    BUILDER_CONFIGS: ClassVar = [
        FramingConfig(name="full", description="Native photos.", framing=Framing("full")),
        FramingConfig(name="resized", description="1024x2048.", framing=Framing("resized")),
        FramingConfig(
            name="patches", description="Quadrants of 2048x4096.", framing=Framing("patches")
        ),
    ]

    @property
    def holds_images(self) -> bool:
        return True

    def _features(self) -> dict[str, Any]:
        label = tfds.features.Tensor(shape=(None, None), dtype=np.uint8, encoding="zlib")
        return super()._features() | {"masks": MasksFeature(len(CLASSES)), "label": label}

    def _example(self, sample: Sample, image: Rgb, masks: Masks) -> tuple[Example, Facts]:
        example, facts = super()._example(sample, image, masks)
        return example | {"label": np.asarray(label_map(masks, precedence(CLASSES)))}, facts

    def _find_dataset(self, dl_manager: Any) -> Dataset:
        dataset = self._dataset or find_idrid(Path(dl_manager.manual_dir))
        if dataset is None:
            raise DrjaxError(
                f"{dl_manager.manual_dir} holds no IDRiD. {self.MANUAL_DOWNLOAD_INSTRUCTIONS}"
            )
        return dataset


def find_idrid(folder: Path) -> Dataset | None:
    """Returns the IDRiD in a folder that may hold other downloads too."""
    dataset = datasets.find_dataset(folder, public_only=True) if folder.is_dir() else None
    return dataset if dataset and dataset.name == idrid.NAME else None


def prepared_idrid() -> Dataset:
    """Returns the one IDRiD that a command has cached, whose files need not be there any more."""
    pattern = f"drjax/*/{Idrid.name}/full/{Idrid.VERSION}"
    folders = [path.parents[2] for path in sorted(tfds_directory().glob(pattern))]
    if not folders:
        raise DrjaxError(f"No data set was given, and no IDRiD is prepared.\n{datasets.GET_IDRID}")
    if len(folders) > 1:
        raise DrjaxError(
            f"{len(folders)} different copies of IDRiD are prepared in {folders[0].parent}. "
            "Say which you mean with --data=PATH, or delete the outdated ones."
        )

    def original(facts: Facts) -> Sample:
        # The cache supplies both readers.
        readers: Any = {"read_image": None, "read_masks": None}
        described = {key: facts[key] for key in ("name", "split", "checksum")}
        annotated = (True,) * len(CLASSES)
        return Sample(**described, annotated=annotated, source=folders[0].name, **readers)

    return Dataset(idrid.NAME, CLASSES, Idrid.at(folders[0], None).samples(original))
