"""Predictions that any tool saved as `<stem>_<CLASS>.png`."""

import functools
import logging
import re
from collections import defaultdict
from collections.abc import Sequence
from importlib.resources.abc import Traversable
from pathlib import Path, PurePosixPath

import numpy as np
from jaxtyping import Float

from drjax._io.output_folders import PREDICT
from drjax.classes import kind
from drjax.data.images import Rgb
from drjax.data.listing import files_below, is_image
from drjax.data.masks import decode_levels, has_shades
from drjax.errors import DrjaxError
from drjax.inference.postprocessing import Prediction

_log = logging.getLogger(__name__)
_THRESHOLD = 0.5


class PredictionFiles:
    """A folder of binary, 8-bit or 16-bit files. A missing class is predicted absent.

    A photo without any file is an error, since that is more likely a wrong folder or split.
    """

    def __init__(self, folder: Path, classes: Sequence[str], photos: Sequence[str]) -> None:
        if not folder.is_dir():
            raise DrjaxError(f"The predictions folder {folder} doesn't exist.")
        if PREDICT.is_at(above := folder.resolve().parent) and not (above / "summary.csv").exists():
            raise DrjaxError(f"drjax predict has not finished in {above}. Run it again.")
        self._classes = classes
        wanted = {photo: self._stems(photo) for photo in photos}
        self._files = _find(folder, photos, classes)
        bare = [photo for photo, stems in wanted.items() if not self._files.keys() & stems]
        if bare:
            raise DrjaxError(
                f"{folder} has no file for {len(bare)} of the {len(photos)} photos, such as "
                f"{wanted[bare[0]][0]}.png. Check --split, and save a black file for a photo "
                "where nothing was found."
            )
        missing = [stem for stems in wanted.values() for stem in stems if stem not in self._files]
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
        return [_stem(PurePosixPath(photo), name) for name in self._classes]


def _stem(photo: PurePosixPath, name: str) -> str:
    return f"{photo.with_suffix('')}_{name}"


def _find(folder: Path, photos: Sequence[str], classes: Sequence[str]) -> dict[str, Traversable]:
    """Finds each photo's files at their own paths, or else in any sub-folder."""
    by_name = defaultdict(list)
    for path, file in files_below(folder).items():
        # Stems and classes may both hold underscores, so each is tried as the one between them.
        for cut in re.finditer("_", path.stem) if is_image(path.name) else ():
            key = path.stem[: cut.start()].casefold(), kind(path.stem[cut.end() :])
            by_name[key].append((path.parent.parts, file))
    found: dict[str, Traversable] = {}
    for photo in map(PurePosixPath, photos):
        parents = photo.parent.parts
        named = {_stem(photo, c): by_name[photo.stem.casefold(), kind(c)] for c in classes}
        is_at_own_path = any(parts == parents for files in named.values() for parts, _ in files)
        for stem, files in named.items():
            fits = [f for p, f in files if (p == parents if is_at_own_path else {*parents} <= {*p})]
            if len(fits) > 1:
                raise DrjaxError(
                    f"{fits[0]} and {fits[1]} are for the same photo and class. Remove one."
                )
            found |= {stem: fits[0]} if fits else {}
    return found
