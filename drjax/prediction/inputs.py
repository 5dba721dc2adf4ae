"""Finds the photos to process, and gives each a name that no other output shares."""

import logging
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from drjax.data.images import SUFFIXES
from drjax.data.listing import files_below, is_image, is_system_file, may_be_photo
from drjax.errors import DrjaxError

_log = logging.getLogger(__name__)


class Input(NamedTuple):
    path: Path
    name: str  # In the tables, with its sub-folders.
    stem: str  # It names the outputs, and has the sub-folders too.


def find_photos(arguments: Sequence[str | Path]) -> list[Input]:
    """Names start inside a single folder, and at each of several folders."""
    tops = [Path(each).expanduser().absolute() for each in arguments]
    # A link keeps its own name, but `..` after one leads where the system takes it.
    tops = [Path(os.path.realpath(top)) if ".." in top.parts else top for top in tops]
    names: dict[Path, Path] = {}
    for top in tops:
        if not os.path.lexists(top):
            raise DrjaxError(f"{top} doesn't exist. Quote a path that has spaces.")
        base = top if top.is_dir() and len(tops) == 1 else top.parent
        for path in _photos_in(top) if top.is_dir() else [top]:
            if not is_system_file(path.name):
                names.setdefault(path, path.relative_to(base))
    if not names:
        raise DrjaxError(f"Found no photo in {tops[0]}. Photos end in {', '.join(SUFFIXES)}.")
    if len(set(names.values())) < len(names):
        shared = os.path.commonpath([path.parent for path in names])
        names = {path: path.relative_to(shared) for path in names}
    stems = _distinct_stems(list(names.values()))
    return [
        Input(path, name.as_posix(), stem)
        for (path, name), stem in zip(names.items(), stems, strict=True)
    ]


def _photos_in(top: Path) -> list[Path]:
    is_photo = {top / path: may_be_photo(file) for path, file in files_below(top).items()}
    if others := [file for file in is_photo if not is_photo[file]]:
        _log.info("Passed over %d other file(s), such as %s.", len(others), others[0].name)
    return [file for file in is_photo if is_photo[file]]


def _distinct_stems(names: Sequence[Path]) -> Iterator[str]:
    """Yields stems that differ in any letter case, so `1.jpg` beside `1.png` gives `1_jpg`."""
    # A DICOM file may be named by a number with dots, which has no suffix to drop.
    plain = [(name.with_suffix("") if is_image(name.name) else name).as_posix() for name in names]
    uses = Counter(stem.casefold() for stem in plain)
    taken = {stem for stem, count in uses.items() if count == 1}
    for name, stem in zip(names, plain, strict=True):
        if uses[stem.casefold()] > 1:
            stem += f"_{name.suffix[1:]}"
            while stem.casefold() in taken:
                stem += "_"
            taken.add(stem.casefold())
        yield stem
