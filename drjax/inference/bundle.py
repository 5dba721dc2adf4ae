"""A trained model as a folder of safetensors weights and JSON, free of devices and pickles."""

import dataclasses
import json
import logging
from pathlib import Path
from typing import Any, Literal

import jax
import numpy as np
import safetensors.numpy
from flax.traverse_util import flatten_dict, unflatten_dict
from pydantic import TypeAdapter, ValidationError
from pydantic.dataclasses import dataclass

from drjax.config import CHECKED, CrfConfig, FramingName, ModelConfig, Share, SplitConfig
from drjax.errors import DrjaxError
from drjax.files import replacing, write_json
from drjax.models.pretrained import Variables
from drjax.recipes import as_json, explain

_log = logging.getLogger(__name__)

FORMAT_VERSION = 2
FOLDER_IN_RUN = "bundle"
_CARD, _WEIGHTS = "bundle.json", "weights.safetensors"


@dataclass(config=CHECKED)
class TypicalPhoto:
    """The training photos' height and width, and their retina's diameter, in pixels."""

    size: tuple[int, int]
    diameter: float


# Format 1 did not record it.
_TYPICAL_PHOTOS = {
    "idrid": TypicalPhoto((2848, 4288), 3410),
    "synthetic": TypicalPhoto((256, 320), 280),
}


@dataclass(config=CHECKED)
class Preprocessing:
    framing: FramingName
    scale: float
    normalisation: Literal["imagenet"] = "imagenet"
    typical: TypicalPhoto | None = None


@dataclass(config=CHECKED)
class Provenance:
    """What the weights were trained on. Photos are listed by the digests of their files."""

    dataset: str
    fingerprint: str
    split: SplitConfig
    training_photos: list[str]
    validation_photos: list[str]
    steps: int = 0
    chosen_step: int = 0


@dataclass(config=CHECKED)
class Card:
    """All of a bundle but its weights."""

    model: ModelConfig
    classes: tuple[str, ...]
    preprocessing: Preprocessing
    thresholds: dict[str, Share]
    crf: CrfConfig
    training: Provenance
    confidences: dict[str, Share] = dataclasses.field(default_factory=dict)
    one_disc: bool = False


@dataclasses.dataclass(frozen=True)
class Bundle:
    card: Card
    variables: Variables

    def save(self, folder: Path) -> None:
        # Without its card a folder is no bundle, so new weights never meet an old card.
        with replacing(folder / _WEIGHTS) as temporary:
            weights = flatten_dict(jax.device_get(self.variables), sep="/")
            safetensors.numpy.save_file(
                {k: np.array(v, order="C", copy=None) for k, v in weights.items()}, temporary
            )
            (folder / _CARD).unlink(missing_ok=True)
        write_json(folder / _CARD, {"format_version": FORMAT_VERSION, **as_json(self.card)})

    @classmethod
    def open(cls, path: str | Path) -> "Bundle":
        """Reads a bundle's folder, or the bundle of a finished run."""
        folder = Path(path) / FOLDER_IN_RUN if (Path(path) / FOLDER_IN_RUN).is_dir() else Path(path)
        card = read_card(folder)
        if card is None:
            raise DrjaxError(
                f"{path} is neither a bundle nor a finished run: it has no {_CARD}. "
                "An unfinished run resumes when its drjax.train command is run again."
            )
        later = [int(p.name) for p in Path(path).glob("checkpoints/latest/*") if p.name.isdigit()]
        if later and max(later) > card.training.steps:
            _log.warning(
                "%s has trained on to step %d, but is unfinished. Using its model from when it "
                "finished at step %d.",
                *(path, max(later), card.training.steps),
            )
        try:
            weights = safetensors.numpy.load_file(folder / _WEIGHTS)
        except (OSError, safetensors.SafetensorError) as error:
            raise DrjaxError(f"Can't read {folder / _WEIGHTS}: {error}. Copy it again.") from error
        return cls(card, unflatten_dict(weights, sep="/"))


def read_card(folder: Path) -> Card | None:
    path = folder / _CARD
    if not path.is_file():
        return None
    try:
        content: dict[str, Any] = json.loads(path.read_bytes())
        if (version := content.pop("format_version")) > FORMAT_VERSION:
            raise DrjaxError(
                f"{path} has format version {version}, and this drjax reads up to "
                f"{FORMAT_VERSION}. Upgrade drjax."
            )
        card = TypeAdapter(Card).validate_python(content)
    except (ValueError, KeyError, TypeError, ValidationError) as error:
        raise DrjaxError(f"{path} is damaged: {explain(error)} Copy it again.") from error
    if version == 1:
        card.preprocessing.typical = _TYPICAL_PHOTOS.get(card.training.dataset)
    return card
