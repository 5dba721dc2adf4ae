"""Reading files, writing them whole or not at all, and keeping other processes out of a folder."""

import contextlib
import filecmp
import hashlib
import json
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any

import filelock

from drjax._io.output_folders import ledger_of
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


def digest_of(content: bytes) -> str:
    """Returns the key by which bundles and results know a photo's file."""
    return hashlib.sha256(content).hexdigest()[:16]


def lock_or_refuse(lock: Path, refusal: str) -> contextlib.AbstractContextManager[Any]:
    try:
        return filelock.FileLock(lock).acquire(blocking=False)
    except filelock.Timeout as error:
        raise DrjaxError(refusal) from error


@contextlib.contextmanager
def replacing(path: Path, *, is_state: bool = False) -> Iterator[Path]:
    """Yields a temporary path, which takes the place of `path` if the block ends well.

    In a guarded folder it refuses to replace a foreign file, unless that `is_state` of a run.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    # Not the whole name, which may be as long as names can be.
    temporary = path.with_name(f".unfinished.{fingerprint([path.name])}{path.suffix}")
    try:
        yield temporary
        if not is_state and (ledger := ledger_of(path)):
            if ledger.is_foreign(path) and not filecmp.cmp(path, temporary, shallow=False):
                ledger.protect([path])
            ledger.note(path, temporary)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def remove(path: Path) -> None:
    """Deletes a file if it is there. In a guarded folder it refuses to delete a foreign one."""
    if ledger := ledger_of(path):
        ledger.protect([path])
    path.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    with replacing(path) as temporary:
        temporary.write_bytes(content)


def write_json(path: Path, content: Any) -> None:
    write_bytes(path, (json.dumps(content, indent=2, allow_nan=False) + "\n").encode())
