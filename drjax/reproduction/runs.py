"""The study's runs, and their recipes under each budget."""

import math
from collections.abc import Mapping

from drjax.config import Config, name_of
from drjax.recipes import apply_overrides, load_experiment

# Shipped experiments, with those that fill the most tables first.
EXPERIMENTS = (
    *("deeplab", "deeplab_iou", "fcn", "simple", "segnet", "unet", "faster_rcnn"),
    *("deeplab_tversky", "deeplab_augmented", "deeplab_patches", "fcn_patches"),
)
# These two are only scored: `deeplab` without its CRF, and the shipped model.
WITHOUT_CRF, FLAGSHIP = "deeplab_without_crf", "lesionnet"
BUDGETS = ("full", "reduced")

# The side of a crop and the size of a batch. Batch norm needs many places in a batch, FCN's 7x7
# layer needs a wide crop, and Simple sees only 20 pixels.
_CROPS = {
    "Simple": (64, 16),
    "FCN": (320, 2),
    "UNet": (160, 4),
    "SegNet": (160, 4),
    "DeepLabV3Plus": (160, 8),
}
# 56 frames of 1024x2048, where the paper's recipe sees 23,000.
_REDUCED_PIXELS = 576 * 2 * 320**2


def recipe(experiment: str, budget: str, overrides: Mapping[str, str]) -> Config:
    config = load_experiment(experiment)
    if budget == "reduced":
        _reduce(config)
    apply_overrides(config, overrides)
    # Last, so that another crop or batch keeps the pixels.
    crop, train = config.data.crop, config.train
    if budget == "reduced" and crop and not (train.steps or "train.epochs" in overrides):
        train.steps = math.ceil(_REDUCED_PIXELS / train.batch_size / crop**2)
    return config


def _reduce(config: Config) -> None:
    """Crops in place of frames. The network, loss, optimiser and pixel scale stay the paper's."""
    data, train = config.data, config.train
    if data.crop:
        # The detector keeps its crops, but takes the others' scale.
        data.framing, data.scale = "resized", 1
    else:
        data.crop, train.batch_size = _CROPS[name_of(config.model.network)]
        data.lesion_share, config.loss.correct_oversampling = 0.5, True
        # A batch has under a 100th of the paper's pixels, and the average evens out that noise.
        train.average_steps = 200
    # Validating takes as long as 50 of these steps, so only the last is validated.
    train.steps, train.checkpoint_every, train.validate_every = None, 200, 100_000
