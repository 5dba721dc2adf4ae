"""A trained model as a folder of safetensors weights and JSON, free of devices and pickles."""

import dataclasses
import hashlib
import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import jax
import numpy as np
import safetensors.numpy
from flax.traverse_util import flatten_dict, unflatten_dict
from pydantic import Field, NonNegativeFloat, TypeAdapter
from pydantic.dataclasses import dataclass

from drjax._io.files import remove, replacing, write_json
from drjax.classes import NAME_PATTERN, kind
from drjax.config import (
    CHECKED,
    LIGHT_SIGMA,
    Calibration,
    CrfConfig,
    FramingName,
    LightSigma,
    ModelConfig,
    Share,
    SplitConfig,
)
from drjax.data.dataset import Sample
from drjax.data.framing import Framing, TypicalPhoto
from drjax.data.splits import recorded_split
from drjax.errors import DrjaxError
from drjax.models.pretrained import Variables
from drjax.recipes import as_json, explain
from drjax.tasks.heads import HEADS

_log = logging.getLogger(__name__)

FORMAT_VERSION = 4
# Version 4 adds only fields whose defaults do what version 3 did.
_FIRST_RELEASED_VERSION = 3
FOLDER_IN_RUN = "bundle"
CARD, WEIGHTS = "bundle.json", "weights.safetensors"

PerceptualHashes = list[Annotated[str, Field(pattern="^([0-9a-f]{64})?$")]]


@dataclass(config=CHECKED)
class Preprocessing:
    framing: FramingName
    scale: Annotated[float, Field(gt=0, le=16)]
    normalisation: Literal["imagenet"] = "imagenet"
    typical: TypicalPhoto | None = None
    light_sigma: LightSigma = LIGHT_SIGMA
    light_by_channel: Share = 0.0

    def as_framing(self) -> Framing:
        return Framing(
            self.framing, self.scale, self.typical, self.light_sigma, self.light_by_channel
        )


@dataclass(config=CHECKED)
class Provenance:
    """What the weights were trained on. Photos are listed by digest and by perceptual hash."""

    dataset: str
    fingerprint: str
    split: SplitConfig
    training_photos: list[str]
    validation_photos: list[str]
    steps: int = 0
    chosen_step: int = 0
    training_likenesses: PerceptualHashes = dataclasses.field(default_factory=list)
    validation_likenesses: PerceptualHashes = dataclasses.field(default_factory=list)
    fitted_thresholds: dict[str, Share] | None = None

    def split_of(self, samples: Sequence[Sample]) -> dict[str, list[Sample]]:
        """Returns the split that these weights had."""
        return recorded_split(samples, self.training_photos, self.validation_photos)


@dataclass(config=CHECKED)
class Card:
    """All of a bundle but its weights."""

    model: ModelConfig
    classes: tuple[Annotated[str, Field(pattern=NAME_PATTERN)], ...]
    preprocessing: Preprocessing
    thresholds: dict[str, Share]
    crf: CrfConfig
    training: Provenance
    confidences: dict[str, Share] = dataclasses.field(default_factory=dict)
    one_disc: bool = False
    one_class: bool = False
    min_area: NonNegativeFloat = 0.0
    calibration: dict[str, Calibration] = dataclasses.field(default_factory=dict)
    weights_sha256: str | None = None

    def __post_init__(self) -> None:
        if not self.classes or len(set(map(kind, self.classes))) < len(self.classes):
            raise ValueError("its classes are missing or repeated")
        lacking = set(self.classes) - self.thresholds.keys()
        if lacking and HEADS[self.model.head].has_thresholds:
            raise ValueError(f"it has no threshold for {min(lacking)}")

    @property
    def threshold_of_each_class(self) -> tuple[float, ...]:
        return tuple(self.thresholds.get(name, 0.5) for name in self.classes)

    def save(self, path: Path) -> None:
        write_json(path, {"format_version": FORMAT_VERSION, **as_json(self)})


@dataclasses.dataclass(frozen=True)
class Bundle:
    card: Card
    variables: Variables

    def save(self, folder: Path) -> None:
        weights = flatten_dict(jax.device_get(self.variables), sep="/")
        content = safetensors.numpy.save(
            {name: np.array(value, order="C", copy=None) for name, value in weights.items()}
        )
        with replacing(folder / WEIGHTS) as staged:
            staged.write_bytes(content)
            # Without its card a folder is no bundle, so new weights never meet an old card.
            remove(folder / CARD)
        dataclasses.replace(self.card, weights_sha256=_digest(content)).save(folder / CARD)

    @classmethod
    def open(cls, path: str | Path) -> Bundle:
        """Reads a bundle's folder, or the bundle of a finished run."""
        folder, card = _bundle_folder(path), card_of(path)
        later = [int(p.name) for p in Path(path).glob("checkpoints/latest/*") if p.name.isdigit()]
        if later and max(later) > card.training.steps:
            _log.warning(
                "%s has trained on to step %d, but is unfinished. Using its model from when it "
                "finished at step %d.",
                *(path, max(later), card.training.steps),
            )
        try:
            content = (folder / WEIGHTS).read_bytes()
            if card.weights_sha256 not in (None, digest := _digest(content)):
                raise OSError("it is damaged, or of another bundle")
            weights = safetensors.numpy.load(content)
        except (OSError, safetensors.SafetensorError) as error:
            raise DrjaxError(f"Can't read {folder / WEIGHTS}: {error}. Copy it again.") from error
        card.weights_sha256 = digest
        return cls(card, unflatten_dict(weights, sep="/"))


def card_of(path: str | Path) -> Card:
    """Reads the card of a bundle's folder, or of a finished run."""
    card = read_card(_bundle_folder(path) / CARD)
    if card is None:
        raise DrjaxError(
            f"{path} is neither a bundle nor a finished run: it has no {CARD}. An unfinished "
            "run resumes with its train command, and `drjax export` saves it as it is."
        )
    return card


def _bundle_folder(path: str | Path) -> Path:
    in_run = Path(path) / FOLDER_IN_RUN
    return in_run if in_run.is_dir() else Path(path)


def read_card(path: Path) -> Card | None:
    if not path.is_file():
        return None
    try:
        content: dict[str, Any] = json.loads(path.read_bytes())
        if (version := content.pop("format_version")) > FORMAT_VERSION:
            raise DrjaxError(
                f"{path} has format version {version}, and this drjax reads up to "
                f"{FORMAT_VERSION}. Upgrade drjax."
            )
        if version < _FIRST_RELEASED_VERSION:
            raise DrjaxError(f"{path} has format version {version}, which was never released.")
        return TypeAdapter(Card).validate_python(content)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise DrjaxError(f"{path} is damaged: {explain(error)} Copy it again.") from error


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
