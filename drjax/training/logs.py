"""A run's log.jsonl and TensorBoard events."""

import json
from pathlib import Path
from typing import Any

from flax.traverse_util import flatten_dict
from tensorboardX import SummaryWriter

from drjax.errors import DrjaxError
from drjax.files import replacing


class RunLog:
    """Appends after `resumed_step`. Later entries came from steps that will run again."""

    def __init__(self, folder: Path, resumed_step: int) -> None:
        self._path = folder / "log.jsonl"
        lines = self._path.read_text().splitlines(keepends=True) if self._path.exists() else []
        try:
            kept = [x for x in lines if x.endswith("\n") and json.loads(x)["step"] <= resumed_step]
        except (ValueError, KeyError, TypeError) as error:
            raise DrjaxError(f"{self._path} is damaged ({error}). Restore or delete it.") from error
        with replacing(self._path) as temporary:
            temporary.write_text("".join(kept))
        self._events = SummaryWriter(str(folder / "tensorboard"), purge_step=resumed_step + 1)

    def write(self, step: int, values: dict[str, Any]) -> None:
        with self._path.open("a") as file:
            file.write(json.dumps({"step": step, **values}) + "\n")
        for name, value in flatten_dict(values, sep="/").items():
            if value is not None:
                self._events.add_scalar(name, value, step)

    def close(self) -> None:
        self._events.close()
