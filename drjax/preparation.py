"""The library form of `drjax prepare`."""

import functools
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import filelock
import numpy as np
from jaxtyping import Int
from PIL.Image import Image

import drjax
from drjax._io.console import tracked
from drjax._io.files import remove, write_json
from drjax._io.output_folders import PREPARE, guarded
from drjax._io.threads import in_threads
from drjax.classes import is_disc
from drjax.config import Config
from drjax.data.cache import framed
from drjax.data.dataset import Dataset, Sample, fit_framing
from drjax.data.framing import Framing
from drjax.data.images import Masks, Rgb, as_masks
from drjax.data.overlap import copies, groups
from drjax.data.retina import NoRetinaError
from drjax.data.sources import Sources, readable_part, splits_by_photo
from drjax.data.splits import divide
from drjax.errors import Problems, noting
from drjax.ops.regions import label_pixels
from drjax.recipes import load_experiment
from drjax.reports.pictures import contact_sheet, save_picture, tile
from drjax.training.finetuning import resolve

_PHOTOS_PER_SHEET = 20


class _Look(NamedTuple):
    lesions: Int[
        np.ndarray, "2 classes"
    ]  # The first row counts all, and the second those that are lost.
    tile: Image
    problem: str | None


def prepare(
    data: Sources = None, *, config: Config | None = None, out: str | Path = "prepared"
) -> dict[str, Any]:
    """Surveys a data set into `out`, and returns the contents of prepare.json.

    Its `problems` are returned, not raised. If there are none, the cache is ready for training.

    Args:
        data: as for `drjax.training.train`.
        config: the recipe whose framing and splits to use; by default `finetune`.
    """
    config, start = resolve(config or load_experiment("finetune"))
    PREPARE.check(folder := Path(out))
    try:
        sources = config.data.source if data is None else data
        dataset = readable_part(sources, config.data)
    except Problems as error:
        raise Problems(error.problems, shown=len(error.problems)) from error
    problems, framing = list(dataset.problems), Framing.of(config.data)
    folder.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(folder / ".prepare.lock"), guarded(folder):
        survey: dict[str, Any] = {"drjax": drjax.__version__}
        write_json(folder / PREPARE.record, survey | {"problems": ["It was not finished."]})
        for earlier in folder.glob(PREPARE.files[0]):
            remove(earlier)
        survey |= _survey(dataset, config, framing, folder, problems)
        if not problems:
            with noting(problems):
                training = divide(dataset.samples, config.data.split)["train"]
                inherited = start.preprocessing.typical if start else None
                framed(dataset, fit_framing(framing, training, inherited))
        write_json(folder / PREPARE.record, survey := survey | {"problems": problems})
    return survey


def _survey(
    dataset: Dataset, config: Config, framing: Framing, out: Path, problems: list[str]
) -> dict[str, Any]:
    samples, classes = dataset.samples, dataset.classes
    looks = in_threads(functools.partial(_look, classes, framing), samples, threads=2)
    stream = iter(tracked(looks, "Checking", len(samples)))
    lesions = np.zeros((2, len(classes)), int)
    sheets: list[str] = []
    while page := list(itertools.islice(stream, _PHOTOS_PER_SHEET)):
        lesions += sum(look.lesions for look in page)
        problems += [look.problem for look in page if look.problem]
        sheets.append(f"contact_sheet_{len(sheets) + 1}.jpg")
        save_picture(contact_sheet([look.tile for look in page], classes), out / sheets[-1])
    splits = {}
    with noting(problems):
        splits = divide(samples, config.data.split)
    pixels, annotated = (
        np.array([r.pixels for r in samples]),
        np.array([r.annotated for r in samples]),
    )
    totals = {
        "graded": annotated.sum(0),
        "holding": (pixels > 0).sum(0),
        "lesions": lesions[0],
        "lost": lesions[1],
        "pixels": pixels.sum(0),
    }
    is_marked = pixels[:, [not is_disc(name) for name in classes]].sum(1) > 0
    return {
        "dataset": dataset.name,
        "photos": len(samples),
        "framing": framing.label,
        "classes": {c: {k: int(v[i]) for k, v in totals.items()} for i, c in enumerate(classes)},
        "splits": {
            name: _split(photos, classes) for name, photos in splits.items() if name != "all"
        },
        "duplicates": [[samples[one].name, samples[other].name] for one, other in copies(samples)],
        "without_lesions": [
            r.name
            for r, marked in zip(samples, is_marked, strict=True)
            if not (marked or r.healthy)
        ],
        "by_photo": splits_by_photo(dataset),
        "unused_files": list(dataset.unused),
        "contact_sheets": sheets,
    }


def _look(classes: Sequence[str], framing: Framing, sample: Sample) -> _Look:
    image, masks = sample.read()
    picture = tile(sample.name, image, masks, classes)
    try:
        return _Look(_count_lesions(image, masks, framing), picture, None)
    except NoRetinaError as error:
        advice = "If it is a mask, move it into masks/, and otherwise remove it."
        problem = f"{NoRetinaError(error.cause, sample.name)} {advice}"
        return _Look(_count_lesions(image, masks, Framing()), picture, problem)


def _count_lesions(image: Rgb, masks: Masks, framing: Framing) -> Int[np.ndarray, "2 classes"]:
    """Counts each class's lesions, and those that are outside the view or too small for it.

    Only a framing that gives coverage can lose any. The others keep a pixel of every lesion.
    """
    counts = np.zeros((2, len(masks)), int)
    view = framing.view(image) if framing.gives_coverage else None
    for index, mask in enumerate(masks):
        positions = np.flatnonzero(mask)
        counts[0, index], labels = label_pixels(positions, mask.shape[1])
        if view and positions.size:
            start, stop = np.array([(side.start, side.stop) for side in view.window]).T
            pixels = np.stack(np.divmod(positions, mask.shape[1]), -1)
            inside = ((pixels >= start) & (pixels < stop)).all(1)
            cells = ((pixels[inside] - start + 0.5) * view.size / (stop - start)).astype(int)
            is_kept = as_masks(view.coverage(mask)[*cells.T])
            counts[1, index] = counts[0, index] - len(np.unique(labels[inside][is_kept]))
    return counts


def _split(samples: Sequence[Sample], classes: Sequence[str]) -> dict[str, Any]:
    return {
        "photos": len(samples),
        "patients": len(groups(samples)),
        "holding": {c: sum(r.pixels[i] > 0 for r in samples) for i, c in enumerate(classes)},
        "files": [sample.name for sample in samples],
    }
