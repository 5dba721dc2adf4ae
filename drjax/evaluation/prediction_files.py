"""Predictions that `drjax predict` or any other tool saved as `<stem>_<CLASS>.png`."""

import functools
import json
import logging
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from importlib.resources.abc import Traversable
from pathlib import Path, PurePosixPath

import numpy as np
from jaxtyping import Float
from pydantic import TypeAdapter

from drjax._io.files import read_file
from drjax._io.output_folders import PREDICT, Ledger
from drjax.classes import kind
from drjax.data.dataset import Sample
from drjax.data.images import Rgb
from drjax.data.listing import Files, files_below, is_image
from drjax.data.masks import decode_levels, has_shades
from drjax.errors import DrjaxError
from drjax.inference.bundle import Provenance
from drjax.inference.findings import Prediction
from drjax.prediction import outputs

_log = logging.getLogger(__name__)
_THRESHOLD = 0.5

# By photo and class.
_Found = dict[tuple[str, str], Traversable]


def open_predictions(folder: Path, classes: Sequence[str]) -> "PredictionFiles | PredictResults":
    """Opens `predict`'s folder, also by its masks or probabilities, or any other tool's."""
    if not folder.is_dir():
        raise DrjaxError(f"The predictions folder {folder} doesn't exist.")
    for whole in (folder.absolute(), folder.resolve()):
        results = whole.parent if whole.name in (outputs.MASKS, outputs.PROBABILITIES) else whole
        if PREDICT.is_at(results) and not (results / outputs.SUMMARY).exists():
            raise DrjaxError(f"drjax predict has not finished in {results}. Run it again.")
        if (results / outputs.TRAININGS).exists() and PREDICT.is_at(results):
            return PredictResults(results)
        if whole == results and PREDICT.is_at(results):
            raise DrjaxError(
                f"{results} lacks its hidden files. Give its masks/ or probabilities/."
            )
    return PredictionFiles(folder, classes)


class PredictResults:
    """The masks and any probabilities of the model that last predicted into a folder."""

    def __init__(self, folder: Path) -> None:
        record = json.loads(read_file(folder / PREDICT.record))
        self._folder, self.classes = folder, tuple(record["classes"])
        self._kinds = [outputs.MASKS, outputs.PROBABILITIES][: 1 + record["probabilities"]]
        self._outputs = outputs.current_outputs(folder)
        trainings = read_file(folder / outputs.TRAININGS)
        self.trainings = TypeAdapter(list[Provenance]).validate_json(trainings)

    def match(self, photos: Sequence[Sample], every: Sequence[Sample]) -> None:
        """Checks that each photo has its results. They are found by content, under any name."""
        if bare := [photo.name for photo in photos if photo.digest not in self._outputs]:
            raise DrjaxError(
                f"{self._folder} has no file for {len(bare)} of the {len(photos)} photos, such as "
                f"{bare[0]}. Check --split, and predict these very files, with --analyse_all."
            )
        files = [f for photo in photos for kind in self._kinds for f in self._files(photo, kind)]
        if lost := [file for file in files if not file.exists()]:
            raise DrjaxError(f"{lost[0]} is missing. Run drjax predict again.")
        if edited := list(filter(Ledger(self._folder).is_foreign, files)):
            _log.warning(
                "%d file(s) were edited, such as %s, so these are not the model's own scores.",
                *(len(edited), edited[0]),
            )

    def __call__(self, photo: Sample, image: Rgb) -> Prediction:
        maps = [_maps(self._files(photo, kind), photo, lambda _: False) for kind in self._kinds]
        return Prediction(maps[0] > _THRESHOLD, lambda: maps[-1])

    def _files(self, photo: Sample, kind: str) -> list[Path]:
        return [self._outputs[photo.digest].class_file(kind, name) for name in self.classes]


class PredictionFiles:
    """A folder of binary, 8-bit or 16-bit files. A missing class is predicted absent."""

    trainings: Sequence[Provenance] = ()

    def __init__(self, folder: Path, classes: Sequence[str]) -> None:
        self._folder, self.classes = folder, tuple(classes)
        self._photos: Sequence[Sample] = ()
        self._maps: _Found = {}

    def match(self, photos: Sequence[Sample], every: Sequence[Sample]) -> None:
        """Finds the files of these photos, which are some of `every`.

        A photo without any file is an error, since that is more likely a wrong folder or split.
        """
        self._photos, names = photos, [photo.name for photo in photos]
        files = files_below(self._folder)
        self._maps = _find(files, names, self.classes)
        _name_unused(files, self._maps, names, [photo.name for photo in every])
        served = {photo for photo, _ in self._maps}
        if bare := [name for name in names if name not in served]:
            raise DrjaxError(
                f"{self._folder} has no file for {len(bare)} of the {len(names)} photos, such as "
                f"{_file_name(bare[0], self.classes[0])}. Check --split, and save a black file "
                "for a photo where nothing was found."
            )
        if missing := [(n, c) for n in names for c in self.classes if (n, c) not in self._maps]:
            example = _file_name(*missing[0])
            _log.info("%d missing files count as empty, such as %s", len(missing), example)

    def __call__(self, photo: Sample, image: Rgb) -> Prediction:
        files = [self._maps.get((photo.name, name)) for name in self.classes]
        maps = _maps(files, photo, lambda index: self.classes[index] in self._classes_of_masks)
        return Prediction(maps > _THRESHOLD, lambda: maps)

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


def _maps(
    files: Sequence[Traversable | None], photo: Sample, is_mask: Callable[[int], bool]
) -> Float[np.ndarray, "classes height width"]:
    """Reads a file for each class. `is_mask` says by index whether its level 1 means certain."""
    maps = np.zeros((len(files), *photo.size), np.float32)
    for index, file in enumerate(files):
        if file is None:
            continue
        if (levels := _levels(file)).shape != photo.size:
            raise DrjaxError(
                f"{file} is {levels.shape[1]}x{levels.shape[0]}, but {photo.name} is "
                f"{photo.size[1]}x{photo.size[0]}. Save predictions at the photo's own size."
            )
        full = 1 if levels.max() == 1 and is_mask(index) else np.iinfo(levels.dtype).max
        maps[index] = levels / np.float32(full)
    return maps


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
