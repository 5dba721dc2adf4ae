"""Photos that have a grade of retinopathy in place of masks.

The grades come from IDRiD's grading tables, a `grades.csv`, folders named after them, or HRF's file
names. They follow the international scale, from 0 for none to 4 for proliferative.
"""

import dataclasses
import logging
import re
from collections import defaultdict
from collections.abc import Mapping
from importlib.resources.abc import Traversable
from pathlib import PurePosixPath
from typing import NamedTuple

from drjax.classes import CLASSES
from drjax.data.dataset import Dataset
from drjax.data.datasets import unmasked
from drjax.data.datasets.custom.folders import endings_of, plain
from drjax.data.datasets.custom.manifest import read_table, titled
from drjax.data.listing import Files, is_image
from drjax.errors import DrjaxError, Problems, noting

_log = logging.getLogger(__name__)

NAME = "graded"
_OWN_TABLE, _IDRID_TABLE = "grades.csv", r".*idrid_disease grading_(train|test)ing labels\.csv"
_TEST_FOLDER = r"(b\. )?test(ing)?([ _-]?(set|images))?"
_GRADE_TITLE = r"(dr|retinopathy)?(grade|level)|diagnosis"
_OEDEMA_TITLE = r"o?edemarisk|riskofmacularo?edema"
_GRADE_WORDS = ("none|nodr|normal|healthy", "mild", "moderate", "severe", "proliferat(ive|e)(dr)?")
_HRF_PHOTO = re.compile(r"\d\d_(h|g|dr)\.jpg", re.IGNORECASE)
# These hold HRF's masks of vessels and of the field of view.
_HRF_EXTRAS = ("manual1", "mask")


class Grade(NamedTuple):
    """What a grader said of a photo. Either part is None if it is not known."""

    retinopathy: int | None
    oedema_risk: int | None = None

    @property
    def absent(self) -> tuple[str, ...]:
        """These are the classes that a diseased eye of this grade can't hold."""
        if self.retinopathy == 1:
            return "HE", "EX", "SE"
        return ("EX",) if self.oedema_risk == 0 else ()


Grades = Mapping[PurePosixPath, Grade]


def read_hrf(root: Traversable, files: Files) -> Dataset | None:
    """Reads HRF (Budai et al. 2013), whose healthy and glaucomatous eyes have no retinopathy."""
    images = [p for p in files if is_image(p.name) and p.parent.name not in _HRF_EXTRAS]
    names = [_HRF_PHOTO.fullmatch(path.name) for path in images]
    kinds = [found[1].lower() for found in names if found]
    if len(kinds) < len(images) or "dr" not in kinds:
        return None
    grades = [Grade(None if kind == "dr" else 0) for kind in kinds]
    # HRF numbers each kind of eye from 1, so a shared number is no patient.
    dataset = _dataset(root, files, dict(zip(images, grades, strict=True)))
    samples = [dataclasses.replace(sample, patient="") for sample in dataset.samples]
    return dataclasses.replace(dataset, samples=samples)


def read(root: Traversable, files: Files) -> Dataset | None:
    """Reads the photos that tables or folders grade, or returns None if nothing does."""
    photos, others = unmasked.photos_and_others(root, files)
    tables = [
        path for path in others if re.fullmatch(f"{_OWN_TABLE}|{_IDRID_TABLE}", path.name.lower())
    ]
    if tables:
        grades = _of_tables([files[path] for path in tables], photos)
    else:
        in_folders = {path: _grade_named(path.parent.name) for path in photos}
        grades = {path: Grade(grade) for path, grade in in_folders.items() if grade is not None}
        # One folder named `healthy` or `normal` says nothing of the photos beside it.
        if len(set(grades.values())) < 2:
            return None
    return _dataset(root, files, {path: grades.get(path, Grade(None)) for path in photos})


def _dataset(root: Traversable, files: Files, grades: Grades) -> Dataset:
    if not grades:
        raise DrjaxError(f"{root} has grades, but no photos.")
    paths = sorted(grades, key=lambda path: (grades[path].retinopathy == 0, path))
    samples = [
        dataclasses.replace(
            unmasked.as_healthy(sample) if grades[path].retinopathy == 0 else sample,
            split="test" if _is_test(path) else "train",
            absent=grades[path].absent,
        )
        for path, sample in zip(paths, unmasked.samples_of(root, files, paths), strict=True)
    ]
    return Dataset(NAME, CLASSES, samples)


def _is_test(path: PurePosixPath) -> bool:
    return any(re.fullmatch(_TEST_FOLDER, folder.lower()) for folder in path.parent.parts)


def _grade_named(text: str) -> int | None:
    word = re.sub(r"[\W_]", "", text.lower())
    return next((n for n, words in enumerate(_GRADE_WORDS) if re.fullmatch(words, word)), None)


def _of_tables(tables: list[Traversable], photos: list[PurePosixPath]) -> Grades:
    grades: dict[PurePosixPath, Grade] = {}
    problems: list[str] = []
    for table in tables:
        # IDRiD's two splits use the same names, so each of its tables speaks of one.
        is_of_all, is_of_test = table.name.lower() == _OWN_TABLE, "testing" in table.name.lower()
        own = [path for path in photos if is_of_all or _is_test(path) == is_of_test]
        grades |= _of_table(table, own, problems)
    if problems:
        raise Problems(problems)
    return grades


def _of_table(table: Traversable, photos: list[PurePosixPath], problems: list[str]) -> Grades:
    header, rows = read_table(table)
    titles = [re.sub(r"[\W_]", "", title.lower()) for title in header]
    grade_at, oedema_at = (
        [index for index, title in enumerate(titles) if re.fullmatch(pattern, title)]
        for pattern in (_GRADE_TITLE, _OEDEMA_TITLE)
    )
    if len(grade_at) != 1:
        raise DrjaxError(f"{table} needs one column named grade. It has {', '.join(header)}.")
    by_name = defaultdict(list)
    for path in photos:
        for name in {*endings_of(path), *endings_of(path.with_suffix(""))}:
            by_name[name].append(path)
    grades: dict[PurePosixPath, Grade] = {}
    photo_at, without_photo = titled(header, "photo")[0], []
    for line, row in rows:
        place, name = f"{table}, line {line}", row[photo_at]
        first, *namesakes = by_name.get(plain(name.replace("\\", "/")), [None])
        with noting(problems):
            risk = _level(row[oedema_at[0]], 2, place) if oedema_at else None
            named = _grade_named(row[grade_at[0]])
            grade = Grade(_level(row[grade_at[0]], 4, place) if named is None else named, risk)
            if namesakes:
                raise DrjaxError(f"{place}: {name!r} could be {first} or {namesakes[0]}.")
            if first is None:
                without_photo.append(name)
            elif grades.setdefault(first, grade) != grade:
                raise DrjaxError(f"{place}: {name!r} has another grade above.")
    if without_photo:
        _log.info(
            "%s grades %d photo(s) that are not there, such as %s.",
            *(table.name, len(without_photo), without_photo[0]),
        )
    return grades


def _level(cell: str, highest: int, place: str) -> int | None:
    if cell and not re.fullmatch(rf"[0-{highest}]([.,]0*)?", cell):
        raise DrjaxError(f"{place}: {cell!r} is not a grade from 0 to {highest}, or empty.")
    return int(cell[0]) if cell else None
