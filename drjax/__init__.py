"""Finds diabetic-retinopathy lesions in fundus photos."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pathlib import Path

    from drjax.inference.model import Model
    from drjax.inference.resolving import Models

__version__ = "0.4.0"


def load(
    model: "Models" = None,
    *,
    tta: bool = False,
    crf: bool | None = None,
    camera_marks: "str | Path | None" = None,
) -> "Model":
    """Returns a model to call on photos: by default the shipped LesionNet.

    Args:
        model: a bundle, a finished run or a Hugging Face name. Several make an ensemble.
        tta: whether to average over four flips, which is slower and a little more accurate.
        crf: whether the dense CRF follows the network; None does as the model's recipe says.
        camera_marks: a folder of `drjax predict`, or its camera_marks.json. Those marks are left
            out of the photos of their size.
    """
    # Imported here, so that `--help` and `import drjax.models` stay light.
    from drjax.inference.ensemble import open_models
    from drjax.inference.model import Model
    from drjax.measures.camera_marks import read_marks

    marks = () if camera_marks is None else read_marks(camera_marks)
    return Model(open_models(model, tta=tta, crf=crf), marks)
