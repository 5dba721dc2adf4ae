"""Each command as a user runs it: a first start with empty caches, then a second."""

import os
import subprocess
import sys
import tempfile
import time
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

_COMMANDS = (
    "--help",
    "predict --sample --out=results",
    "train --config=demo",
    "evaluate --model=../first/runs/demo --data=synthetic --out=scores",
)


class Usage(NamedTuple):
    seconds: float
    peak_bytes: int


def run_module(*arguments: str | Path, folder: Path | None = None, **variables: str) -> Usage:
    start, command = time.perf_counter(), [sys.executable, "-m", *map(str, arguments)]
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen(
            command, cwd=folder, env=os.environ | variables, stdout=output, stderr=output
        )
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            output.seek(0)
            raise SystemExit(output.read().decode())
    return Usage(time.perf_counter() - start, 1024 * usage.ru_maxrss)


def rows(options: Namespace) -> Iterator[dict[str, Any]]:
    with tempfile.TemporaryDirectory() as top:
        caches = {"JAX_COMPILATION_CACHE_DIR": f"{top}/jax", "TFDS_DATA_DIR": f"{top}/tfds"}
        folders = [Path(top, "first"), Path(top, "second")]
        for folder in folders:
            folder.mkdir()
        for command in _COMMANDS:
            first, second = (
                run_module("drjax", *command.split(), folder=f, **caches) for f in folders
            )
            yield {
                "Command": f"`drjax {command.split(' --model')[0]}`",
                "First, s": f"{first.seconds:.1f}",
                "Second, s": f"{second.seconds:.1f}",
            }
