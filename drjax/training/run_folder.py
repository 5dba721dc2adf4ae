"""Claims a run folder, and records what the run in it is."""

import contextlib
import importlib.metadata
import json
import logging
import platform
import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

from flax.traverse_util import flatten_dict

import drjax
from drjax import hosts
from drjax._io.files import lock_or_refuse, write_json
from drjax._io.output_folders import Ledger, guarded, ledger_of
from drjax.config import Config
from drjax.errors import DrjaxError
from drjax.inference.bundle import CARD, FOLDER_IN_RUN, WEIGHTS, Card, read_card
from drjax.inference.resolving import fold_folder
from drjax.recipes import as_json
from drjax.training import hard_negatives
from drjax.training.code_settings import code_settings
from drjax.training.logs import EVENTS, LOG, TIMES
from drjax.training.validation import PICTURE

_log = logging.getLogger(__name__)

FORMAT_VERSION = 2
RECORD, RUN_CARD, CHECKPOINTS = "run.json", "card.json", "checkpoints"
_START, _LOCK = "start.json", "run.lock"
_RECORDS = RECORD, RUN_CARD, _START
# This key is absent where the run began under 0.4.0, which knew fewer patients.
_SPLIT_RULES = "split_by_current_rules"
_CONTENTS = (
    CHECKPOINTS,
    RUN_CARD,
    _START,
    FOLDER_IN_RUN,
    LOG,
    TIMES,
    EVENTS,
    PICTURE,
    hard_negatives.FOLDER,
)
_LIBRARIES = ("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "grain", "numpy")
# These may change within a run, since they say only how far, how often and on what machine.
# So may `decision`, which has no effect on the weights.
_MAY_CHANGE = {
    "data.source",
    "train.steps",
    "train.epochs",
    "train.micro_batch",
    "train.memory_gb",
    "train.rematerialise",
    "train.deterministic",
    "train.log_every",
    "train.checkpoint_every",
    "train.validate_every",
}


def check_kind(folder: Path, *, has_folds: bool) -> None:
    """Keeps a folder to one run or one run of folds, so that --model is never in doubt."""
    if (folder / RECORD).exists() if has_folds else fold_folder(folder, 0).exists():
        raise DrjaxError(
            f"{folder} holds another run, {'without' if has_folds else 'with'} data.split.folds. "
            "Use another --workdir."
        )


def stored_start(folder: Path) -> Card | None:
    """Returns the card of the model that a run began from, which resuming then does not need."""
    return read_card(folder / _START) if _has_progress(folder) else None


def stored_card(folder: Path) -> Card | None:
    """Returns the card that a run began with, if it has come as far as a checkpoint."""
    return read_card(folder / RUN_CARD) if _has_progress(folder) else None


def keeps_own_split(folder: Path) -> bool:
    """Says whether the run began under other rules of splitting, so that its card must decide."""
    with contextlib.suppress(OSError, ValueError, AttributeError):
        if _has_progress(folder):
            return not json.loads((folder / RECORD).read_bytes()).get(_SPLIT_RULES)
    return False


@contextlib.contextmanager
def claim(folder: Path, config: Config, fingerprint: str) -> Iterator[None]:
    """Holds the folder in the main process, and checks that all see the same data and files."""
    with _hold(folder, config, fingerprint) if hosts.is_main() else contextlib.nullcontext():
        hosts.wait()
        if not hosts.agree((fingerprint, as_json(config), (folder / RECORD).exists())):
            raise DrjaxError(
                f"The processes differ in their recipe, their data, or in seeing {folder}. "
                "Use one command and a shared file system."
            )
        yield


@contextlib.contextmanager
def _hold(folder: Path, config: Config, fingerprint: str) -> Iterator[None]:
    """Locks the folder, unless it holds a live run, another run or other files."""
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / RECORD).exists():
        for name in _CONTENTS:
            if (folder / name).exists():
                raise DrjaxError(f"{folder} holds {name} but no {RECORD}. Use another --workdir.")
    refusal = f"Another process is training in {folder}. Stop it, or use another --workdir."
    with lock_or_refuse(folder / _LOCK, refusal):
        if (folder / RECORD).exists():
            _check_same_run(folder, config, fingerprint)
        with guarded(folder) as ledger:
            if not _has_progress(folder):
                _adopt(ledger, [folder / name for name in _RECORDS])
                _begin_record(folder, config, fingerprint)
            yield


def protect_results(folder: Path) -> None:
    """Refuses, before anything changes, to go on where an edited bundle would be replaced."""
    if not (ledger := ledger_of(folder / RECORD)):
        return
    unknown = list(filter(ledger.is_foreign, _results(folder)))
    # A run without its ledger can't show which files were edited, so all are kept.
    if unknown and ledger.is_foreign(folder / RECORD):
        copies = tempfile.mkdtemp(prefix="earlier_", dir=folder)
        for file in unknown:
            shutil.copy2(file, copies)
        _log.info("Copied the run's earlier model into %s", copies)
        _adopt(ledger, unknown)
    ledger.protect(unknown)
    _adopt(ledger, [folder / name for name in _RECORDS])


def check_other_folds(fold: Path, digests: Collection[str]) -> None:
    """Refuses a fold that pools other photos than one begun under other rules of splitting."""
    for other in filter(keeps_own_split, fold.parent.glob("fold_*")):
        card, start = stored_card(other), stored_start(other)
        pooled = {*card.training.training_photos, *card.training.validation_photos} if card else ()
        if pooled and not (set(digests) <= set(pooled) and (start or len(pooled) == len(digests))):
            raise DrjaxError(
                f"{other} has other test photos than {fold.name} would, since more patients are "
                "recognised now. Train all folds in another --workdir."
            )


def _adopt(ledger: Ledger, files: Iterable[Path]) -> None:
    for file in filter(Path.is_file, files):
        ledger.note(file, file)


def _results(folder: Path) -> list[Path]:
    paths = folder / PICTURE, folder / FOLDER_IN_RUN / CARD, folder / FOLDER_IN_RUN / WEIGHTS
    return [path for path in paths if path.is_file()]


def _begin_record(folder: Path, config: Config, fingerprint: str) -> None:
    record = {
        "format_version": FORMAT_VERSION,
        "config": as_json(config),
        "code_settings": code_settings(config),
        "data_fingerprint": fingerprint,
        _SPLIT_RULES: True,
    }
    write_json(folder / RECORD, record)


def record_start(
    folder: Path, config: Config, card: Card, start: Card | None, micro_batch: int
) -> None:
    """Completes run.json, and saves the cards, so that any checkpoint can become a bundle."""
    if not hosts.is_main():
        return
    card.save(folder / RUN_CARD)
    if start:
        start.save(folder / _START)
    versions = {name: importlib.metadata.version(name) for name in _LIBRARIES}
    record = json.loads((folder / RECORD).read_bytes()) | {
        "config": as_json(config),
        "micro_batch": micro_batch,
        "versions": {"drjax": drjax.__version__, "python": platform.python_version(), **versions},
    }
    write_json(folder / RECORD, record)


def _has_progress(folder: Path) -> bool:
    saved = (path.name.isdigit() for path in folder.glob(f"{CHECKPOINTS}/*/*"))
    return any(saved) or (folder / FOLDER_IN_RUN).exists()


def _check_same_run(folder: Path, config: Config, fingerprint: str) -> None:
    try:
        record: dict[str, Any] = json.loads((folder / RECORD).read_bytes())
        if record["format_version"] > FORMAT_VERSION:
            raise DrjaxError(f"{folder} was written by a newer drjax. Upgrade drjax.")
        if record["format_version"] < FORMAT_VERSION:
            raise DrjaxError(f"{folder} has a format version that was never released.")
        before = flatten_dict(record["config"], sep=".")
        same_data = record["data_fingerprint"] == fingerprint
    except (ValueError, KeyError, TypeError) as error:
        raise DrjaxError(f"{folder / RECORD} is damaged ({error}). Restore it.") from error
    now = flatten_dict(as_json(config), sep=".")
    # A field that is newer than the run had its default then.
    defaults = flatten_dict(as_json(Config()), sep=".")
    before = {name: value for name, value in defaults.items() if name in now} | before
    differences = [
        f"{name} was {before.get(name)!r} and is now {now.get(name)!r}"
        for name in sorted((before.keys() | now.keys()) - _MAY_CHANGE)
        if before.get(name) != now.get(name) and not name.startswith("decision.")
    ]
    if not differences:
        differences += [
            f"{name} has other arguments"
            for name, values in code_settings(config).items()
            if record.get("code_settings", {}).get(name, values) != values
        ]
    if not same_data:
        differences.append("the training photos or masks differ")
    # A start that failed before its first checkpoint left nothing to protect.
    if differences and _has_progress(folder):
        raise DrjaxError(
            f"{folder} holds another run: {'; '.join(differences)}. "
            "Use another --workdir, or delete that folder."
        )
