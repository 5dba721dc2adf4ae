"""The layout of IDRiD's segmentation set (Porwal et al. 2018, CC BY 4.0)."""

import logging
from importlib.resources.abc import Traversable

from drjax.classes import CLASSES
from drjax.data.dataset import Dataset, Sample
from drjax.data.datasets.files import sample_of_files
from drjax.data.listing import children, images_by_stem
from drjax.errors import DrjaxError, noting

NAME = "idrid"
HOMEPAGE = "https://ieee-dataport.org/open-access/indian-diabetic-retinopathy-image-dataset-idrid"

# The grading and localisation sets also have "1. Original Images", but not this folder.
MARKER = "2. All Segmentation Groundtruths"
_PHOTOS = "1. Original Images"
_SPLITS = {"train": "a. Training Set", "test": "b. Testing Set"}
_SMALL_SAMPLE = 10

_log = logging.getLogger(__name__)


def read(root: Traversable) -> Dataset:
    """Pairs photos and masks by name. A class without a mask file is absent from that photo."""
    samples: list[Sample] = []
    problems: list[str] = []
    for split, folder in _SPLITS.items():
        photos = images_by_stem([root / _PHOTOS / folder])
        masks = images_by_stem(children(root / MARKER / folder))
        if photos and masks:
            samples += _pair(photos, masks, split, problems)
            with noting(problems):
                _check_class_folders(root / MARKER / folder, masks, len(photos))
    if not samples:
        raise DrjaxError(
            f"{root} has no split with both photos in '{_PHOTOS}' and masks in '{MARKER}'. "
            "Unpack 'A. Segmentation.zip' again, or pass the zip itself."
        )
    return Dataset(NAME, CLASSES, samples, problems)


def _check_class_folders(folder: Traversable, masks: dict[str, Traversable], photos: int) -> None:
    """Refuses a lost folder of masks, which would read as a class that no photo holds."""
    lacking = [name for name in CLASSES if not any(stem.endswith(f"_{name}") for stem in masks)]
    if lacking and photos >= _SMALL_SAMPLE and len(children(folder)) < len(CLASSES):
        raise DrjaxError(
            f"{folder} has no folder of {lacking[0]} masks. Unpack 'A. Segmentation.zip' again, or "
            "add an empty folder if none of these photos holds that class."
        )


def _pair(
    photos: dict[str, Traversable], masks: dict[str, Traversable], split: str, problems: list[str]
) -> list[Sample]:
    masks_of: dict[str, dict[str, Traversable]] = {stem: {} for stem in photos}
    for name, file in masks.items():
        stem, _, class_name = name.rpartition("_")
        if class_name not in CLASSES:
            problems.append(
                f"{file} must end in one of _{', _'.join(CLASSES)}. Rename or remove it."
            )
        elif stem not in photos:
            problems.append(f"{file} has no photo named {stem}. Add the photo or remove the mask.")
        else:
            masks_of[stem][class_name] = file
    for stem in (stem for stem in photos if not masks_of[stem]):
        _log.warning(
            "%s has no mask, not even of its disc, so all of it is background.", photos[stem]
        )
    return [sample_of_files(photos[stem], split, masks_of[stem]) for stem in photos]
