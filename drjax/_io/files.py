"""Reading files, writing them whole or not at all, and keeping other processes out of a folder."""

import contextlib
import hashlib
import json
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any

import filelock

from drjax.errors import DrjaxError


def read_file(file: Traversable) -> bytes:
    """Reads a file in a folder or a zip."""
    try:
        return file.read_bytes()
    except (zipfile.BadZipFile, zlib.error) as error:
        raise DrjaxError(f"{file} is damaged: {error}. Download the zip again.") from error
    except OSError as error:
        raise DrjaxError(f"Can't read {file}: {error.strerror}.") from error


def fingerprint(parts: Iterable[str]) -> str:
    """Returns a short key that changes with any of the parts."""
    return hashlib.sha256("\n".join(parts).encode(errors="backslashreplace")).hexdigest()[:16]


def lock_or_refuse(lock: Path, refusal: str) -> contextlib.AbstractContextManager[Any]:
    try:
        return filelock.FileLock(lock).acquire(blocking=False)
    except filelock.Timeout as error:
        raise DrjaxError(refusal) from error


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a temporary path, which takes the place of `path` if the block ends well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".unfinished.{path.name}")
    try:
        yield temporary
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    with replacing(path) as temporary:
        temporary.write_bytes(content)


def write_json(path: Path, content: Any) -> None:
    write_bytes(path, (json.dumps(content, indent=2, allow_nan=False) + "\n").encode())
