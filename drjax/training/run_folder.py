"""Claims a run folder, and records what the run in it is."""

import contextlib
import importlib.metadata
import json
import platform
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
from flax.traverse_util import flatten_dict

import drjax
from drjax.config import Config
from drjax.errors import DrjaxError
from drjax.files import write_json
from drjax.recipes import as_json

FORMAT_VERSION = 1
_RECORD, _LOCK = "run.json", "run.lock"
_CONTENTS = ("checkpoints", "bundle", "log.jsonl", "tensorboard", "validation.png", "mistakes")
_LIBRARIES = ("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "grain", "numpy")
# These say how far, how often and on what machine; the rest say which run it is.
# So may `decision`, which has no effect on the weights.
_MAY_CHANGE = {
    "data.source",
    "train.steps",
    "train.epochs",
    "train.micro_batch",
    "train.memory_gb",
    "train.rematerialise",
    "train.log_every",
    "train.checkpoint_every",
    "train.validate_every",
}


@contextlib.contextmanager
def claim(folder: Path, config: Config, fingerprint: str) -> Iterator[None]:
    """Holds the folder, unless it has a live run, another run or other files."""
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / _RECORD).exists():
        for name in _CONTENTS:
            if (folder / name).exists():
                raise DrjaxError(f"{folder} holds {name} but no {_RECORD}. Use another --workdir.")
    try:
        lock = filelock.FileLock(folder / _LOCK).acquire(blocking=False)
    except filelock.Timeout as error:
        raise DrjaxError(
            f"Another process is training in {folder}. Stop it, or use another --workdir."
        ) from error
    with lock:
        if (folder / _RECORD).exists():
            _check_same_run(folder, config, fingerprint)
        else:
            record_run(folder, config, fingerprint)
        yield


def record_run(folder: Path, config: Config, fingerprint: str) -> None:
    versions = {name: importlib.metadata.version(name) for name in _LIBRARIES}
    record = {
        "format_version": FORMAT_VERSION,
        "config": as_json(config),
        "data_fingerprint": fingerprint,
        "versions": {"drjax": drjax.__version__, "python": platform.python_version(), **versions},
    }
    write_json(folder / _RECORD, record)


def _check_same_run(folder: Path, config: Config, fingerprint: str) -> None:
    try:
        record: dict[str, Any] = json.loads((folder / _RECORD).read_bytes())
        if record["format_version"] > FORMAT_VERSION:
            raise DrjaxError(f"{folder} was written by a newer drjax. Upgrade drjax.")
        before = flatten_dict(record["config"], sep=".")
        same_data = record["data_fingerprint"] == fingerprint
    except (ValueError, KeyError, TypeError) as error:
        raise DrjaxError(f"{folder / _RECORD} is damaged ({error}). Restore it.") from error
    now = flatten_dict(as_json(config), sep=".")
    # A field that is newer than the run had its default then.
    before = flatten_dict(as_json(Config()), sep=".") | before
    differences = [
        f"{name} was {before.get(name)!r} and is now {now.get(name)!r}"
        for name in sorted((before.keys() | now.keys()) - _MAY_CHANGE)
        if before.get(name) != now.get(name) and not name.startswith("decision.")
    ]
    if not same_data:
        differences.append("the training photos or masks differ")
    # A start that failed before its first checkpoint left nothing to protect.
    if differences and (any(folder.glob("checkpoints/*/[0-9]*")) or (folder / "bundle").exists()):
        raise DrjaxError(
            f"{folder} holds another run: {'; '.join(differences)}. "
            "Use another --workdir, or delete that folder."
        )
