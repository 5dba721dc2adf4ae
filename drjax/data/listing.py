"""Lists a user's folders and zips, without system files and drjax's own results."""

import logging
import os
import zipfile
from collections.abc import Iterable, Iterator
from importlib.resources.abc import Traversable
from pathlib import Path, PurePosixPath, PureWindowsPath

from drjax._io.output_folders import without_results
from drjax.data.images import SUFFIXES
from drjax.errors import DrjaxError

_log = logging.getLogger(__name__)
_SYSTEM_FILES = ("thumbs.db", "desktop.ini", "__macosx")
_GIB = 1 << 30
_LARGEST_MEMBER, _LARGEST_ZIP = 1, 50  # In GiB, unpacked.


def is_system_file(name: str) -> bool:
    return name.startswith("._") or name.lower() in (*_SYSTEM_FILES, ".ds_store")


def is_image(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def children(folder: Traversable) -> list[Traversable]:
    """Returns a folder's visible entries, by name."""
    if not folder.is_dir():
        return []
    if isinstance(folder, Path) and not os.access(folder, os.R_OK | os.X_OK):
        _log.warning("Passed over %s, which you may not read.", folder)
        return []
    entries = sorted(folder.iterdir(), key=lambda entry: entry.name)
    visible = [e for e in entries if not (e.name.startswith(".") or is_system_file(e.name))]
    return without_results(folder, visible)


def files_below(top: Traversable) -> dict[PurePosixPath, Traversable]:
    """Returns the files in a folder and its sub-folders, by their paths from it."""

    def walk(
        folder: Traversable, at: PurePosixPath, above: set[Path]
    ) -> Iterator[tuple[PurePosixPath, Traversable]]:
        # A link may lead back to a folder above it.
        if isinstance(folder, Path):
            if folder.resolve() in above:
                return
            above = above | {folder.resolve()}
        for entry in children(folder):
            if entry.is_dir():
                yield from walk(entry, at / entry.name, above)
            else:
                yield at / entry.name, entry

    return dict(walk(top, PurePosixPath(), set()))


def images_by_stem(folders: Iterable[Traversable]) -> dict[str, Traversable]:
    images: dict[str, Traversable] = {}
    for file in (file for folder in folders for file in children(folder) if is_image(file.name)):
        stem = file.name.rpartition(".")[0]
        if stem in images:
            raise DrjaxError(f"{file} and {images[stem]} have the same name. Remove one.")
        images[stem] = file
    return images


def check_zip(top: zipfile.Path) -> None:
    """Refuses an unsafe or huge zip. It reads only the list of members, so it is quick."""
    members, name = top.root.infolist(), top.root.filename
    for member in members:
        path = PureWindowsPath(member.filename)
        if path.anchor or ".." in path.parts:
            raise DrjaxError(f"{name} holds {member.filename}, which lies outside its folder.")
        if member.file_size > _LARGEST_MEMBER * _GIB:
            raise DrjaxError(
                f"{member.filename} in {name} unpacks to over the limit of {_LARGEST_MEMBER} GiB "
                "a file."
            )
    if sum(member.file_size for member in members) > _LARGEST_ZIP * _GIB:
        raise DrjaxError(
            f"{name} unpacks to over the limit of {_LARGEST_ZIP} GiB. Unpack it yourself, and give "
            "the folder."
        )
