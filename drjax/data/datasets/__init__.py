"""One reader for each layout of photos and masks, and the search for a layout in a path.

A reader returns a `Dataset`. That of a public set is listed in `_READERS`, under a folder that only
its layout has. A zip is read in place, never unpacked.
"""

import zipfile
from importlib.resources.abc import Traversable
from pathlib import Path

from drjax.data.dataset import Dataset
from drjax.data.datasets import custom, diaretdb1, graded, idrid
from drjax.data.datasets.arrays import from_arrays
from drjax.data.listing import check_zip, children, files_below, is_folder
from drjax.errors import DrjaxError

__all__ = ["GET_IDRID", "find_dataset", "find_idrid", "from_arrays", "open_folder"]

GET_IDRID = (
    f"Download 'A. Segmentation.zip' from {idrid.HOMEPAGE}\n"
    "and add --data='path/to/A. Segmentation.zip'. To try without it, add --data=synthetic."
)
_READERS = {idrid.MARKER: idrid.read, diaretdb1.MARKER: diaretdb1.read}
_DEPTH = 4


def find_dataset(path: Path, *, public_only: bool = False) -> Dataset | None:
    """Finds the public set nearest below `path`, unpacked rather than zipped, or a custom one."""
    if path.suffix.lower() in (".csv", ".tsv") and path.is_file():
        return custom.read_manifest(path.parent, path)
    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise DrjaxError(f"{path} is a workbook. Save its sheet as 'CSV UTF-8', and give that.")
    top = open_folder(path)
    dataset, archives = _search(top)
    if dataset is not None:
        return dataset
    zipped = {archive: _search(_open_zip(archive))[0] for archive in archives}
    found = {place: each for place, each in zipped.items() if each}
    for archive in found:
        check_zip(_open_zip(archive))
    if not public_only:
        files = files_below(top)
        # HRF comes first, since its masks of the field of view would pass for a class.
        if theirs := graded.read_hrf(top, files) or custom.find(top, files):
            found[path] = theirs
    _refuse_several(list(found))
    return next(iter(found.values()), None)


def find_idrid(folder: Path) -> Dataset | None:
    """Returns the IDRiD in a folder that may hold other downloads too."""
    dataset = find_dataset(folder, public_only=True) if folder.is_dir() else None
    return dataset if dataset and dataset.name == idrid.NAME else None


def open_folder(path: Path) -> Traversable:
    """Returns a folder as it is, and a zip's top folder."""
    if not path.is_file():
        return path
    check_zip(top := _open_zip(path))
    return top


def _search(top: Traversable) -> tuple[Dataset | None, list[Path]]:
    """Returns the nearest public set, or else the zips that the search passed."""
    level, archives = [top], []
    for _ in range(_DEPTH):
        hits = [(f, read) for f in level for key, read in _READERS.items() if (f / key).is_dir()]
        _refuse_several([folder for folder, _ in hits])
        if hits:
            folder, read = hits[0]
            return read(folder), []
        entries = [entry for folder in level for entry in children(folder)]
        archives += [e for e in entries if isinstance(e, Path) and _is_zip(e)]
        level = [entry for entry in entries if is_folder(entry)]
    return None, archives


def _is_zip(path: Path) -> bool:
    return path.suffix.lower() == ".zip" and zipfile.is_zipfile(path)


def _refuse_several(places: list[Traversable]) -> None:
    if len(places) > 1:
        raise DrjaxError(f"Both {places[0]} and {places[1]} hold a data set. Give one to --data.")


def _open_zip(path: Path) -> zipfile.Path:
    try:
        archive = zipfile.ZipFile(path)
    except zipfile.BadZipFile as error:
        raise DrjaxError(
            f"{path} is neither a CSV file nor a zip, or only part of one.\n{GET_IDRID}"
        ) from error
    return zipfile.Path(archive)
