"""Finds diabetic-retinopathy lesions in fundus photos."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from drjax.inference.model import Model

__version__ = "0.2.0"


def load(model: str | Path | None = None, *, tta: bool = False, crf: bool | None = None) -> "Model":
    """A model to call on photos: the shipped LesionNet, or a bundle or finished run of your own.

    Args:
        tta: whether to average over four flips, which is slower and a little more accurate.
        crf: whether the dense CRF follows the network; None does as the model's recipe says.
    """
    # Imported here, so that `--help` and `import drjax.models` stay light.
    from drjax.inference.model import Model
    from drjax.inference.predictor import Predictor

    return Model(Predictor.open(model, tta=tta, crf=crf))
