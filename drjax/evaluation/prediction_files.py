"""Predictions that any tool saved as `<stem>_<CLASS>.png`."""

import functools
import logging
from collections.abc import Sequence
from importlib.resources.abc import Traversable
from pathlib import Path

import numpy as np
from jaxtyping import Float

from drjax.data.collection import images_by_stem
from drjax.data.images import Rgb, decode_levels, has_shades
from drjax.errors import DrjaxError
from drjax.inference.prediction import Prediction

_log = logging.getLogger(__name__)
_THRESHOLD = 0.5


class PredictionFiles:
    """A folder of binary, 8-bit or 16-bit files. A missing class is predicted absent.

    A photo without any file is an error, since that is more likely a wrong folder or split.
    """

    def __init__(self, folder: Path, classes: Sequence[str], photos: Sequence[str]) -> None:
        if not folder.is_dir():
            raise DrjaxError(f"The predictions folder {folder} doesn't exist.")
        self._files, self._classes = images_by_stem([folder]), classes
        wanted = {photo: self._stems(photo) for photo in photos}
        bare = [photo for photo, stems in wanted.items() if not self._files.keys() & stems]
        if bare:
            raise DrjaxError(
                f"{folder} has no file for {len(bare)} of the {len(photos)} photos, such as "
                f"{wanted[bare[0]][0]}.png. Check --split, and save a black file for a photo "
                "where nothing was found."
            )
        missing = [stem for stems in wanted.values() for stem in stems if stem not in self._files]
        used = {stem for stems in wanted.values() for stem in stems}
        self._files = {stem: file for stem, file in self._files.items() if stem in used}
        if missing:
            _log.info("%d missing files count as empty, such as %s.png", len(missing), missing[0])

    def __call__(self, photo: str, image: Rgb) -> Prediction:
        height, width, _ = image.shape
        probabilities = np.zeros((len(self._classes), height, width), np.float32)
        for plane, stem in zip(probabilities, self._stems(photo), strict=True):
            if (file := self._files.get(stem)) is not None:
                values = self._probabilities(file)
                if values.shape != plane.shape:
                    raise DrjaxError(
                        f"{file} is {values.shape[1]}x{values.shape[0]}, but {photo} is "
                        f"{width}x{height}. Save predictions at the photo's own size."
                    )
                plane[:] = values
        return Prediction(probabilities > _THRESHOLD, lambda: probabilities)

    def _probabilities(self, file: Traversable) -> Float[np.ndarray, "height width"]:
        levels = decode_levels(file.read_bytes(), str(file))
        # Levels of 0 and 1 are a mask among masks, but next to nothing among probability maps.
        is_mask = levels.max() == 1 and not self._holds_probability_maps
        return levels / np.float32(1 if is_mask else np.iinfo(levels.dtype).max)

    @functools.cached_property
    def _holds_probability_maps(self) -> bool:
        return any(has_shades(decode_levels(f.read_bytes(), str(f))) for f in self._files.values())

    def _stems(self, photo: str) -> list[str]:
        return [f"{Path(photo).stem}_{name}" for name in self._classes]
