"""Lists a user's folders and zips, without system files and drjax's own results."""

import collections
import logging
import os
import zipfile
from collections.abc import Iterable, Mapping
from importlib.resources.abc import Traversable
from pathlib import Path, PurePosixPath, PureWindowsPath

from drjax._io.output_folders import without_results
from drjax.data.images import HEADER_BYTES, SUFFIXES, is_photo_header
from drjax.errors import DrjaxError

Files = Mapping[PurePosixPath, Traversable]

_log = logging.getLogger(__name__)
_SYSTEM_FILES = ("thumbs.db", "desktop.ini", "__macosx", ".ds_store", "dicomdir")
# Cameras and phones write these, and drjax can't read them. They are listed, so that it says so.
_OTHER_PHOTOS = (
    *(".heic", ".heif", ".jxl", ".cr2", ".cr3", ".nef", ".arw", ".dng", ".raw"),
    *(".e2e", ".fda", ".fds"),
)
_GIB = 1 << 30
_LARGEST_MEMBER, _LARGEST_ZIP = 1, 50  # In GiB, unpacked.


def is_system_file(name: str) -> bool:
    return name.startswith("._") or name.lower() in _SYSTEM_FILES


def is_image(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def may_be_photo(file: Traversable) -> bool:
    """Goes by a file's name, or else by its first bytes, since archives leave suffixes out."""
    if is_image(file.name) or file.name.lower().endswith(_OTHER_PHOTOS):
        return True
    if isinstance(file, Path) and os.path.exists(file) and not os.path.isfile(file):  # noqa: PTH110, PTH113
        return os.path.isdir(file)  # noqa: PTH112
    try:
        with file.open("rb") as content:
            return is_photo_header(content.read(HEADER_BYTES))
    except OSError, zipfile.BadZipFile:
        return True  # Reading it will name the cause.


def children(folder: Traversable) -> list[Traversable]:
    """Returns a folder's visible entries, by name."""
    if not is_folder(folder):
        return []
    try:
        return _visible(folder, folder.iterdir())
    except PermissionError:
        _log.warning("Passed over %s, which you may not read.", folder)
        return []


def is_folder(entry: Traversable) -> bool:
    # Unlike `Path.is_dir`, this takes a path that is too long for no folder.
    return os.path.isdir(entry) if isinstance(entry, Path) else entry.is_dir()  # noqa: PTH112


def files_below(top: Traversable) -> dict[PurePosixPath, Traversable]:
    """Returns the files in a folder and its sub-folders, by their paths from it.

    A folder that links lead to is listed once. One that can't be read stands for its files.
    """
    in_zip = _zip_tree(top) if isinstance(top, zipfile.Path) else None
    files: dict[PurePosixPath, Traversable] = {}
    waiting, visited = collections.deque([(PurePosixPath(), top)]), set()
    while waiting:
        at, folder = waiting.pop()
        if isinstance(folder, Path):
            status = folder.stat()
            if (identity := (status.st_dev, status.st_ino or str(folder.resolve()))) in visited:
                continue
            visited.add(identity)
            if at.parts and not os.access(folder, os.R_OK | os.X_OK):
                files[at] = folder
                continue
        for entry in children(folder) if in_zip is None else _visible(folder, in_zip[str(folder)]):
            if not is_folder(entry):
                files[at / entry.name] = entry
            elif isinstance(entry, Path) and entry.is_symlink():
                waiting.appendleft((at / entry.name, entry))  # Last, so a real path names a file.
            else:
                waiting.append((at / entry.name, entry))
    return dict(sorted(files.items(), key=lambda item: item[0].parts))


def _visible(folder: Traversable, entries: Iterable[Traversable]) -> list[Traversable]:
    visible = [e for e in entries if not (e.name.startswith(".") or is_system_file(e.name))]
    return without_results(folder, sorted(visible, key=lambda entry: entry.name))


def _zip_tree(top: zipfile.Path) -> dict[str, list[Traversable]]:
    """Lists each folder's entries at once, where `iterdir` would read the whole list each time."""
    tree = collections.defaultdict(list)
    for name in top.root.namelist():
        entry = zipfile.Path(top.root, name)
        tree[str(entry.parent)].append(entry)
    return tree  # type: ignore[return-value]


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
