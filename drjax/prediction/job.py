"""Turns one photo into its files and its row, unless an earlier call has done so."""

import base64
import contextlib
import dataclasses
import errno
import json
import logging
import os
import threading
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax

import drjax
from drjax._io.files import digest_of, fingerprint, read_file
from drjax._io.output_folders import Ledger
from drjax.data.images import decode_photo, pixel_count
from drjax.data.retina import NoRetinaError
from drjax.errors import DrjaxError
from drjax.inference.model import Model
from drjax.measures.camera_marks import thumbnail
from drjax.measures.gradability import UngradableError
from drjax.models import NETWORKS
from drjax.prediction import rows
from drjax.prediction.inputs import Input
from drjax.prediction.outputs import PhotoOutputs
from drjax.prediction.rows import Row
from drjax.recipes import as_json

_log = logging.getLogger(__name__)

# Larger photos are taken one at a time.
_LARGE_PIXELS = 30e6
# These are faults of one photo's name. Others, such as a full disk, stop the call.
_OF_A_NAME = (errno.ENAMETOOLONG, errno.EISDIR, errno.ENOTDIR, errno.EEXIST, errno.EILSEQ)
_MOST_NESTED = 100


class Job:
    """A model with its settings, and the folder that it writes into. Several threads share it."""

    def __init__(self, model: Model, out: Path, *, probabilities: bool, analyse_all: bool) -> None:
        self.model, self.out = model, out
        self._probabilities, self._analyse_all = probabilities, analyse_all
        self._large = threading.Lock()
        predictor, members = model.predictor, model.predictor.members
        self.settings: dict[str, Any] = {
            "drjax": drjax.__version__,
            "network": predictor.card.model.network,
            "classes": model.classes,
            "trained_on": predictor.card.training.dataset,
            "step": predictor.card.training.chosen_step,
            "weights_sha256": [member.card.weights_sha256 for member in members],
            "thresholds": predictor.card.thresholds,
            "confidences": predictor.card.confidences,
            "min_area": model.min_area,
            "tta": predictor.tta,
            "crf": predictor.crf and dataclasses.asdict(predictor.crf),
            "probabilities": probabilities,
            "analyse_all": analyse_all,
        }
        parts = [self.settings, jax.default_backend(), [as_json(m.card) for m in members]]
        parts += [rows.summary_columns(model.classes), rows.LESION_COLUMNS]
        # The code of a user's network can change while its bundle stays the same.
        self.is_reusable = all(type(m.task.network) in NETWORKS.values() for m in members)
        self.key = fingerprint([json.dumps(parts)]) if self.is_reusable else uuid.uuid4().hex
        # Probabilities leave no memory for a third photo.
        self.threads = jax.local_device_count() + 1 if probabilities else predictor.threads

    def check(self, photos: Sequence[Input], ledger: Ledger) -> None:
        """Refuses, before anything changes, to replace a user's edit or another photo's results."""
        replaced: list[Path] = []
        kept: list[Path] = []
        for photo in photos:
            files, digest = self.outputs_of(photo), ""
            if not (existing := files.existing()):
                continue
            with contextlib.suppress(DrjaxError):
                digest = digest_of(read_file(photo.path))
            if not all(map(ledger.is_foreign, existing)):
                self._check_same_photo(photo, digest, ledger)
            if files.reusable(self.key, photo.name, digest):
                kept += existing
            else:
                replaced += [*existing, files.receipt_file]
        ledger.protect(replaced)
        if edited := [file for file in kept if ledger.is_foreign(file)]:
            _log.warning(
                "Kept %d edited file(s), such as %s. The tables still hold the model's counts.",
                *(len(edited), edited[0]),
            )

    def _check_same_photo(self, photo: Input, digest: str, ledger: Ledger) -> None:
        earlier, origin = self.outputs_of(photo).receipt(), _origin_of(photo)
        if earlier.get("digest", digest) != digest and earlier["origin"] == origin:
            _log.warning("%s has changed, so its earlier results are replaced.", photo.name)
        # Without a receipt, the ledger still knows which photos have had this name.
        elif earlier.get("digest", digest) != digest or not (
            earlier or ledger.knows(f"{photo.stem}:{digest}")
        ):
            raise DrjaxError(
                f"{self.out} holds the results of another photo named {photo.stem} than "
                f"{photo.path}. Use another --out, or give both folders in one call."
            )

    def __call__(self, photo: Input, ledger: Ledger) -> tuple[Row, bool]:
        """Returns the photo's row, and whether it was reused."""
        files, status = self.outputs_of(photo), rows.UNREADABLE
        try:
            content = read_file(photo.path)
            if row := files.reusable(self.key, photo.name, digest := digest_of(content)):
                return row, True
            files.remove()
            with self.turn_for(content):
                pixels, status = decode_photo(content, photo.path.name), rows.FAILED
                if photo.stem.count("/") > _MOST_NESTED:
                    raise DrjaxError(f"It lies over {_MOST_NESTED} folders deep. Move it up.")
                result = self.model.analyse(pixels, only_gradable=not self._analyse_all)
                ledger.remember(f"{photo.stem}:{digest}")
                files.write(pixels, result, probabilities=self._probabilities)
                tables = rows.tables_of(photo.name, result)
                made_from = {"settings": self.key, "digest": digest, "origin": _origin_of(photo)}
                # With these, camera marks can be found and left out without the network.
                small = base64.b64encode(thumbnail(pixels)).decode()
                kept = {"result": result.packed(), "thumbnail": small, "left_out": []}
                files.finish(**made_from, **tables, **kept)
            return tables["row"], False
        except OSError as error:
            if error.errno not in _OF_A_NAME:
                raise
            message = f"Its results can't be saved: {error.strerror}. Rename it."
        except NoRetinaError as error:
            status, message = rows.NO_RETINA, str(error)
        except UngradableError as error:
            status, message = rows.UNGRADABLE, f"{error} --analyse_all counts it anyway."
        except DrjaxError as error:
            message = str(error)
        files.remove()
        _log.warning("%s: %s", photo.name, message)
        return {"file": photo.name, "status": status, "message": message}, False

    def turn_for(self, content: bytes) -> contextlib.AbstractContextManager[Any]:
        """Makes a large photo wait until no other large one is in memory."""
        return self._large if pixel_count(content) > _LARGE_PIXELS else contextlib.nullcontext()

    def outputs_of(self, photo: Input) -> PhotoOutputs:
        return PhotoOutputs(self.out, photo.stem, self.model.classes)


def _origin_of(photo: Input) -> str:
    """Returns a key of where the photo lies, since its path may name a patient."""
    return fingerprint([os.path.realpath(photo.path)])
