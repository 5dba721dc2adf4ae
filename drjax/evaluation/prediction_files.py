"""Predictions that `drjax predict` or any other tool saved as `<stem>_<CLASS>.png`."""

import functools
import json
import logging
import re
from collections import defaultdict
from collections.abc import Sequence
from importlib.resources.abc import Traversable
from pathlib import Path, PurePosixPath

import numpy as np
from jaxtyping import Float

from drjax._io.files import read_file
from drjax._io.output_folders import PREDICT
from drjax.classes import kind
from drjax.data.dataset import Sample
from drjax.data.images import Rgb
from drjax.data.listing import Files, files_below, is_image
from drjax.data.masks import decode_levels, has_shades
from drjax.errors import DrjaxError
from drjax.inference.postprocessing import Prediction
from drjax.prediction import outputs

_log = logging.getLogger(__name__)
_THRESHOLD = 0.5

# By photo and class.
_Found = dict[tuple[str, str], Traversable]


class PredictionFiles:
    """A folder of binary, 8-bit or 16-bit files. A missing class is predicted absent.

    Of `predict`'s folder it takes the latest model's classes, masks and any probabilities.
    """

    def __init__(self, folder: Path, classes: Sequence[str]) -> None:
        if not folder.is_dir():
            raise DrjaxError(f"The predictions folder {folder} doesn't exist.")
        self._folder, self.classes = folder, tuple(classes)
        self._results = _results_at(folder)
        if self._results:
            record = json.loads(read_file(self._results / PREDICT.record))
            self.classes = tuple(record.get("classes", classes))
        self._photos: Sequence[Sample] = ()
        self._maps: _Found = {}
        self._masks: _Found = {}

    def match(self, photos: Sequence[Sample], every: Sequence[Sample]) -> None:
        """Finds the files of these photos, which are some of `every`.

        A photo without any file is an error, since that is more likely a wrong folder or split.
        """
        self._photos, names = photos, [photo.name for photo in photos]
        if self._results:
            self._masks = _find(
                outputs.current_files(self._results, outputs.MASKS), names, self.classes
            )
            maps = outputs.current_files(self._results, outputs.PROBABILITIES)
            self._maps = _find(maps, names, self.classes)
        else:
            files = files_below(self._folder)
            self._maps = _find(files, names, self.classes)
            _name_unused(files, self._maps, names, [photo.name for photo in every])
        found = self._masks or self._maps
        served = {photo for photo, _ in found}
        if bare := [name for name in names if name not in served]:
            advice = "save a black file for a photo where nothing was found"
            if self._results:
                advice = "predict those in one call, with --analyse_all"
            raise DrjaxError(
                f"{self._folder} has no file for {len(bare)} of the {len(names)} photos, such as "
                f"{_file_name(bare[0], self.classes[0])}. Check --split, and {advice}."
            )
        if missing := [(n, c) for n in names for c in self.classes if (n, c) not in found]:
            example = _file_name(*missing[0])
            _log.info("%d missing files count as empty, such as %s", len(missing), example)

    def __call__(self, photo: Sample, image: Rgb) -> Prediction:
        probabilities = self._planes(self._maps or self._masks, photo, image)
        has_both = self._maps and self._masks
        decided = self._planes(self._masks, photo, image) if has_both else probabilities
        return Prediction(decided > _THRESHOLD, lambda: probabilities)

    def _planes(
        self, files: _Found, photo: Sample, image: Rgb
    ) -> Float[np.ndarray, "classes height width"]:
        height, width, _ = image.shape
        planes = np.zeros((len(self.classes), height, width), np.float32)
        for index, name in enumerate(self.classes):
            if (file := files.get((photo.name, name))) is None:
                continue
            levels = _levels(file)
            if levels.shape != (height, width):
                raise DrjaxError(
                    f"{file} is {levels.shape[1]}x{levels.shape[0]}, but {photo.name} is "
                    f"{width}x{height}. Save predictions at the photo's own size."
                )
            is_mask = levels.max() == 1 and not self._results and name in self._classes_of_masks
            planes[index] = levels / np.float32(1 if is_mask else np.iinfo(levels.dtype).max)
        return planes

    @functools.cached_property
    def _classes_of_masks(self) -> set[str]:
        """The classes whose files of 0 and 1 are masks. Among grey maps, such a file may be either.

        A map's faintest level lies all over a photo, while a mask lies mostly on true lesions.
        """
        of_maps: set[str] = set()
        on_lesions: dict[str, Traversable] = {}
        for photo in self._photos:
            for index, name in enumerate(self.classes):
                if (file := self._maps.get((photo.name, name))) is None:
                    continue
                if has_shades(levels := _levels(file)):
                    of_maps.add(name)
                elif levels.max() == 1 and levels.shape == photo.size:
                    hits = photo.read_masks(photo.size)[index][levels > 0]
                    on_lesions |= {name: file} if hits.mean() > 0.25 else {}
        if mixed := of_maps & on_lesions.keys():
            name = min(mixed)
            raise DrjaxError(
                f"{on_lesions[name]} has only the levels 0 and 1, but other files of {name} are "
                "grey maps. If it is a mask, save it with 0 and 255."
            )
        return set(on_lesions if of_maps else self.classes)


def _levels(file: Traversable) -> np.ndarray:
    return decode_levels(read_file(file), str(file))


def _results_at(folder: Path) -> Path | None:
    """Returns `predict`'s folder, if this is it, or its masks or its probabilities."""
    whole = folder.resolve()
    results = whole.parent if whole.name in (outputs.MASKS, outputs.PROBABILITIES) else whole
    if not PREDICT.is_at(results):
        return None
    if not (results / outputs.SUMMARY).exists():
        raise DrjaxError(f"drjax predict has not finished in {results}. Run it again.")
    return results


def _file_name(photo: str, name: str) -> str:
    return f"{PurePosixPath(photo).with_suffix('')}_{name}.png"


def _cuts(path: PurePosixPath) -> list[tuple[str, str]]:
    """Stems and classes may both hold underscores, so each is tried as the one between them."""
    places = re.finditer("_", path.stem) if is_image(path.name) else ()
    return [(path.stem[: at.start()].casefold(), kind(path.stem[at.end() :])) for at in places]


def _find(files: Files, photos: Sequence[str], classes: Sequence[str]) -> _Found:
    """Finds each photo's files at their own paths, or else in any sub-folder."""
    by_name, by_path = defaultdict(list), defaultdict(list)
    for path, file in files.items():
        for cut in _cuts(path):
            by_name[cut].append((set(path.parent.parts), file))
            by_path[path.parent, cut].append(file)
    found: _Found = {}
    for photo in photos:
        path = PurePosixPath(photo)
        cuts = {name: (path.stem.casefold(), kind(name)) for name in classes}
        is_at_own_path = any(by_path[path.parent, cut] for cut in cuts.values())
        for name, cut in cuts.items():
            fits = by_path[path.parent, cut]
            if not is_at_own_path:
                fits = [file for folders, file in by_name[cut] if {*path.parent.parts} <= folders]
            if len(fits) > 1:
                raise DrjaxError(
                    f"{fits[0]} and {fits[1]} are for the same photo and class. Remove one."
                )
            found |= {(photo, name): fits[0]} if fits else {}
    return found


def _name_unused(files: Files, used: _Found, scored: Sequence[str], every: Sequence[str]) -> None:
    """Names the files that are neither used nor those of another split's photos."""
    ours = {PurePosixPath(name).stem.casefold() for name in scored}
    others = {PurePosixPath(name).stem.casefold() for name in every} - ours
    taken = set(map(str, used.values()))
    unused = [
        str(path)
        for path, file in files.items()
        if str(file) not in taken and others.isdisjoint(stem for stem, _ in _cuts(path))
    ]
    if unused:
        _log.warning(
            "%d file(s) name no photo and class of the data set, and are not used: %s%s",
            *(len(unused), ", ".join(unused[:10]), ", ..." if unused[10:] else "."),
        )
