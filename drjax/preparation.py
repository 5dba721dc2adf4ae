"""The library form of `drjax prepare`."""

import functools
import itertools
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import filelock
import numpy as np
from jaxtyping import Int
from PIL.Image import Image

import drjax
from drjax.classes import is_disc
from drjax.config import Config
from drjax.console import tracked
from drjax.data.builders import Record
from drjax.data.dataset import Cache, Dataset
from drjax.data.frames import count_lesions
from drjax.data.framing import Framing
from drjax.data.groups import copies, groups, leaks
from drjax.data.retina import NoRetinaError
from drjax.data.sources import Sources, cache_of, combine, find_collections, open_dataset
from drjax.data.splits import divide
from drjax.errors import Problems, noting
from drjax.files import write_json
from drjax.parallel import in_threads
from drjax.recipes import load_experiment
from drjax.reports.pictures import contact_sheet, save_picture, tile
from drjax.results import PREPARE
from drjax.training.plan import framing_for
from drjax.training.starting import resolve

_PHOTOS_PER_SHEET = 20


class _Look(NamedTuple):
    lesions: Int[np.ndarray, "2 classes"]  # All, and those lost.
    tile: Image
    problem: str | None


def prepare(
    data: Sources = None, *, config: Config | None = None, out: str | Path = "prepared"
) -> dict[str, Any]:
    """Surveys a data set into `out`, and returns the contents of prepare.json.

    Its `problems` are returned, not raised. If there are none, the cache is ready for training.

    Args:
        data: as for `open_dataset`.
        config: the recipe whose framing and splits to use; by default `finetune`.
    """
    config, start = resolve(config or load_experiment("finetune"))
    PREPARE.check(folder := Path(out))
    problems: list[str] = []
    with tempfile.TemporaryDirectory() as scratch:
        dataset = _readable_part(data or config.data.source, config, Path(scratch), problems)
        folder.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(folder / ".prepare.lock"):
            survey: dict[str, Any] = {"drjax": drjax.__version__}
            write_json(folder / PREPARE.record, survey | {"problems": ["It was not finished."]})
            for earlier in folder.glob(PREPARE.contents[0]):
                earlier.unlink()
            framing = Framing.of(config.data)
            survey |= _survey(dataset, config, framing, folder, problems)
            if not problems:
                with noting(problems):
                    training = divide(dataset.records, config.data.split)["train"]
                    dataset.framed(framing_for(config, training, start))
            write_json(folder / PREPARE.record, survey := survey | {"problems": problems})
    return survey


def _readable_part(data: Sources, config: Config, scratch: Path, problems: list[str]) -> Dataset:
    caches: list[Cache] = []
    collections = find_collections(data, config.data.lesion_free)
    for collection in collections:
        try:
            caches.append(cache_of(collection))
        except Problems as error:
            problems += error.problems
            # Apart from the real caches, where part of a data set might pass for all of it.
            if (rest := collection.without(error.photos)).splits:
                caches.append(cache_of(rest, scratch))
    if problems and not caches:
        raise Problems(problems, shown=len(problems))
    return combine(caches) if collections else open_dataset()


def _survey(
    dataset: Dataset, config: Config, framing: Framing, out: Path, problems: list[str]
) -> dict[str, Any]:
    records, classes = dataset.records, dataset.classes
    problems += leaks(records)
    looks = in_threads(functools.partial(_look, dataset, framing), records, threads=2)
    stream = iter(tracked(looks, "Checking", len(records)))
    lesions = np.zeros((2, len(classes)), int)
    sheets: list[str] = []
    while page := list(itertools.islice(stream, _PHOTOS_PER_SHEET)):
        lesions += sum(look.lesions for look in page)
        problems += [look.problem for look in page if look.problem]
        sheets.append(f"contact_sheet_{len(sheets) + 1}.jpg")
        save_picture(contact_sheet([look.tile for look in page], classes), out / sheets[-1])
    splits = {}
    with noting(problems):
        splits = divide(records, config.data.split)
    pixels, graded = np.array([r.pixels for r in records]), np.array([r.graded for r in records])
    totals = {
        "graded": graded.sum(0),
        "holding": (pixels > 0).sum(0),
        "lesions": lesions[0],
        "lost": lesions[1],
        "pixels": pixels.sum(0),
    }
    is_marked = pixels[:, [not is_disc(name) for name in classes]].sum(1) > 0
    return {
        "dataset": dataset.name,
        "photos": len(records),
        "framing": framing.label,
        "classes": {c: {k: int(v[i]) for k, v in totals.items()} for i, c in enumerate(classes)},
        "splits": {
            name: _split(photos, classes) for name, photos in splits.items() if name != "all"
        },
        "duplicates": [[records[one].name, records[other].name] for one, other in copies(records)],
        "without_lesions": [
            r.name
            for r, marked in zip(records, is_marked, strict=True)
            if not (marked or r.lesion_free)
        ],
        "contact_sheets": sheets,
    }


def _look(dataset: Dataset, framing: Framing, record: Record) -> _Look:
    frame = dataset.read(record)
    picture = tile(record.name, frame.image, planes := frame.planes(), dataset.classes)
    try:
        return _Look(count_lesions(frame.image, planes, framing), picture, None)
    except NoRetinaError as error:
        problem = f"{NoRetinaError(error.cause, record.name)} Remove that photo."
        return _Look(count_lesions(frame.image, planes, Framing()), picture, problem)


def _split(records: Sequence[Record], classes: Sequence[str]) -> dict[str, Any]:
    return {
        "photos": len(records),
        "patients": len(groups(records)),
        "holding": {c: sum(r.pixels[i] > 0 for r in records) for i, c in enumerate(classes)},
        "files": [record.name for record in records],
    }
