"""The study's runs, and how their recipes are sized for a GPU or a CPU."""

import math
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

import jax

from drjax.config import Config, name_of
from drjax.data.framing import Framing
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
# A recipe is sized before its data is read, so it is taken to be for IDRiD.
_IDRID_SIZE, _IDRID_PHOTOS = (2848, 4288), 46
# Past these, a CPU needs hours for a run or most of a minute for a step.
_CPU_RUN_PIXELS, _CPU_STEP_PIXELS = 4e9, 1e7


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


def cpu_advice(experiment: str, config: Config, data: Sequence[str] | None) -> str | None:
    """Says which command suits a CPU, if this is one and the recipe is sized for a GPU."""
    framing, train = Framing.of(config.data), config.train
    pixels = (config.data.crop or 0) ** 2 or math.prod(framing.size(_IDRID_SIZE))
    if not config.data.crop:
        pixels //= framing.frames_per_photo
    examples = train.epochs * _IDRID_PHOTOS * framing.frames_per_photo
    examples = train.steps * train.batch_size if train.steps else examples
    is_large = pixels * examples > _CPU_RUN_PIXELS or pixels * train.batch_size > _CPU_STEP_PIXELS
    if not is_large or jax.default_backend() != "cpu":
        return None
    sources = "".join(f" --data={shlex.quote(path)}" for path in data or ())
    name = Path(experiment).stem
    if name in EXPERIMENTS:
        command = f"drjax study --budget=reduced --only={name}{sources} --out=study"
    elif name.startswith(FLAGSHIP):
        command = f"drjax train --config=lesionnet_quick{sources}"
    else:
        smaller = "--config.data.crop=160 --config.train.batch_size=8 --config.train.steps=1000"
        command = f"drjax train --config={shlex.quote(experiment)}{sources} {smaller}"
    return f"This recipe is sized for a GPU, and this is a CPU. This command suits it:\n  {command}"


def _reduce(config: Config) -> None:
    """Puts crops in place of frames. The network, loss, optimiser and scale stay the paper's."""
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
