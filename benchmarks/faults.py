"""Kills a run with SIGKILL at random moments, and checks that it ends as an unbroken one does.

python -m benchmarks.faults [--kills 50] [--seed 0]
"""

import argparse
import json
import logging
import multiprocessing
import random
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
from PIL import Image

from drjax import runtime
from drjax.config import Config, LesionFreeConfig, SplitConfig, TrainConfig
from drjax.data import synthetic
from drjax.recipes import load_experiment
from drjax.training import train

_STEPS_A_KILL = 4
_COMPARED = ("log.jsonl", "bundle/weights.safetensors", "bundle/bundle.json", "validation.png")
# What to wait for before each kill, and the longest further delay in seconds.
_MOMENTS = {"start": 1.0, "step": 0.2, "latest": 0.03, "best": 0.03, "deletion": 0.005}


def recipe(steps: int) -> Config:
    """With all that has state: batch norm, Adam, an average, validation and mined mistakes."""
    config = load_experiment("demo")
    config.model.options = {"encoder": "plain", "stages": 2, "width": 4}
    config.model.head, config.decision.fit_thresholds = "sigmoid", True
    config.data.crop, config.data.split = 32, SplitConfig(validation=0.03, lesion_free_validation=0)
    config.data.lesion_free = LesionFreeConfig(enabled=True, mine_every=7)
    config.train = TrainConfig(
        steps, batch_size=4, log_every=1, checkpoint_every=2, validate_every=3, average_steps=5
    )
    return config


def survive(kills: int, seed: int, top: Path) -> Counter[str]:
    """Raises AssertionError unless the two runs are bit-identical. Counts the kills by moment."""
    (top / "healthy").mkdir()
    for number in (500, 501):
        Image.fromarray(synthetic.draw(number)[0]).save(top / f"healthy/{number}.png")
    # Each attempt is forked from a process that has only imported the code, which saves seconds.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["drjax.training"])
    rng, steps, broken = random.Random(seed), _STEPS_A_KILL * kills, top / "broken"

    def start(folder: Path) -> multiprocessing.process.BaseProcess:
        process = context.Process(target=_train, args=(steps, folder))
        process.start()
        return process

    landed: Counter[str] = Counter()
    while landed.total() < kills:
        moment = list(_MOMENTS)[landed.total() % len(_MOMENTS)]
        before, process = _signs(broken, moment), start(broken)
        while process.is_alive() and moment != "start" and not _signs(broken, moment) - before:
            time.sleep(0.001)
        time.sleep(rng.uniform(0, _MOMENTS[moment]))
        process.kill()
        process.join()
        assert process.exitcode == -9, f"After {landed}, the run ended with {process.exitcode}."
        landed[moment] += 1
    for process in [start(broken), start(top / "whole")]:
        process.join()
        assert process.exitcode == 0
    logged = [json.loads(line)["step"] for line in (broken / "log.jsonl").read_text().splitlines()]
    np.testing.assert_array_equal(logged, range(1, steps + 1))
    for name in _COMPARED:
        assert (broken / name).read_bytes() == (top / "whole" / name).read_bytes(), name
    return landed


def _signs(run: Path, moment: str) -> set[str]:
    """A new one shows that the run has reached this kind of moment."""
    try:
        if moment == "step":
            return set((run / "log.jsonl").read_text().splitlines())
        folder = run / "checkpoints" / ("best" if moment == "best" else "latest")
        # Orbax saves under a temporary name, renames that, and then deletes the older step.
        entries = (e for e in folder.iterdir() if e.name.isdigit() == (moment == "deletion"))
        return {f"{entry.name} {entry.stat().st_ino}" for entry in entries}
    except FileNotFoundError:
        return set()


def _train(steps: int, folder: Path) -> None:
    runtime.keep_compiled_programs()
    logging.disable(logging.WARNING)
    train(recipe(steps), folder, data=["synthetic", folder.parent / "healthy"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        counts = survive(options.kills, options.seed, Path(scratch))
    print(f"Bit-identical after {counts.total()} kills: {dict(counts)}")
