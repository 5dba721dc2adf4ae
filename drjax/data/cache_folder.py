"""The cache's folder: a small zip for each photo and framing, kept while a data set lists it."""

import contextlib
import json
import os
import uuid
import weakref
import zipfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock

from drjax._io.files import fingerprint, replacing, write_json
from drjax.errors import DrjaxError

# Raised whenever a file comes to be read, or a frame to be cut, differently.
_VERSION = 1
_FACTS = "facts.json"

# What is known of an entry without decoding it, and its encoded images and masks by name.
Entry = tuple[Any, Mapping[str, bytes]]
# A listing has a data set's `location`, whether it `outlives` that, and the `keys` of its photos.
Listing = dict[str, Any]


def tfds_directory() -> Path:
    return Path(os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets").expanduser()


class CacheFolder:
    """Entries are named `KEY` or `KEY.FRAMING`, and are written whole or not at all."""

    def __init__(self) -> None:
        self.path = (tfds_directory() / "drjax" / f"photos_{_VERSION}").absolute()
        self._listings, self._leases = self.path / "listings", self.path / "leases"

    def has(self, name: str) -> bool:
        return self._file(name).exists()

    def facts(self, name: str, make: Callable[[], Entry]) -> Any:
        """Returns an entry's facts. It is made first, unless it is there and whole."""
        with contextlib.suppress(DrjaxError):
            return json.loads(self.read(name, _FACTS))
        file = self._file(name)
        file.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(file.with_name(".lock")).acquire(poll_interval=0.005):
            # Another process may have made it meanwhile.
            with contextlib.suppress(DrjaxError):
                return json.loads(self.read(name, _FACTS))
            facts, parts = make()
            with replacing(file) as staged, zipfile.ZipFile(staged, "w") as archive:
                for part, content in {_FACTS: json.dumps(facts).encode(), **parts}.items():
                    archive.writestr(part, content)
        return facts

    def read(self, name: str, part: str) -> bytes:
        try:
            with zipfile.ZipFile(self._file(name)) as archive:
                return archive.read(part)
        except (FileNotFoundError, zipfile.BadZipFile) as error:
            raise DrjaxError(
                f"{self._file(name)} is missing or damaged. Delete {self.path}, and try again."
            ) from error

    def hold(self, listing: Listing) -> None:
        """Keeps a data set's entries for as long as this object lives, whoever corrects it."""
        if self.path.exists() and not os.access(self.path, os.W_OK):
            return
        lease = self._leases / f"{uuid.uuid4().hex}.json"
        with self._alone():
            lock = filelock.FileLock(lease.with_suffix(".lock"), thread_local=False)
            write_json(lease, {"keys": listing["keys"]})
            lock.acquire()
        weakref.finalize(self, _end_lease, lease, lock)

    def record(self, listing: Listing) -> None:
        """Replaces the listing of a location, and deletes the entries that nothing lists now."""
        if not os.access(self.path, os.W_OK):
            return
        with self._alone():
            write_json(self._listings / f"{fingerprint([listing['location']])}.json", listing)
            keys = {key for each in (*self.listings(), *self._leased()) for key in each["keys"]}
            for file in self.path.glob("??/[!.]*.zip"):
                if file.name.partition(".")[0] not in keys:
                    file.unlink(missing_ok=True)

    def listings(self) -> Iterator[Listing]:
        """Yields the latest listing of each location, but forgets a data set that is gone."""
        for file in sorted(self._listings.glob("[!.]*.json")):
            with contextlib.suppress(OSError, ValueError):
                listing = json.loads(file.read_bytes())
                if listing["outlives"] or Path(listing["location"]).exists():
                    yield listing
                else:
                    file.unlink()

    def _leased(self) -> Iterator[Listing]:
        for lease in self._leases.glob("[!.]*.json"):
            lock = filelock.FileLock(lease.with_suffix(".lock"))
            try:
                lock.acquire(blocking=False)
            except filelock.Timeout:
                with contextlib.suppress(FileNotFoundError):
                    yield json.loads(lease.read_bytes())
            else:
                _end_lease(lease, lock)  # Its process was killed.

    def _alone(self) -> filelock.BaseFileLock:
        self.path.mkdir(parents=True, exist_ok=True)
        return filelock.FileLock(self.path / ".lock")

    def _file(self, name: str) -> Path:
        return self.path / name[:2] / f"{name}.zip"


def _end_lease(lease: Path, lock: filelock.BaseFileLock) -> None:
    lease.unlink(missing_ok=True)
    lock.release()
    Path(lock.lock_file).unlink(missing_ok=True)
