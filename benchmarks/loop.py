"""The training loop, with its data pipeline, logs and a checkpoint, beside its own bare step."""

import itertools
import tempfile
import time
from argparse import Namespace
from collections.abc import Iterator
from typing import Any
from unittest import mock

import jax

from drjax.data import Batch
from drjax.recipes import load_experiment
from drjax.training import train
from drjax.training.checkpoints import Checkpoints
from drjax.training.loop import Loop
from drjax.training.step import State

# The steps of each turn. The first turn also decodes the frames, and is left out.
_RECIPES = {"lesionnet": 40, "deeplab_quick": 12}
_TURNS = 3


def rows(options: Namespace) -> Iterator[dict[str, Any]]:
    for recipe, steps in _RECIPES.items():
        looped, bare = _seconds_a_step(recipe, steps, options.data)
        yield {
            "Recipe": recipe,
            "Bare step, ms": f"{1000 * bare:.0f}",
            "In the loop, ms": f"{1000 * looped:.0f}",
            "Ratio": f"{bare / looped:.2f}",
        }


def _seconds_a_step(recipe: str, steps: int, data: str) -> tuple[float, float]:
    config = load_experiment(
        recipe, {"train.steps": str(_TURNS * steps), "model.pretrained": "none"}
    )
    config.data.split.validation, config.data.lesion_free.enabled = 0, False
    run, save, looped, saving, bare = Loop.run, Checkpoints.save_latest, [], [], []

    def timed_save(checkpoints: Checkpoints, step: int, state: State) -> None:
        start = time.perf_counter()
        save(checkpoints, step, state)
        saving.append(time.perf_counter() - start)

    def in_turns(loop: Loop, state: State, batches: Iterator[Batch], until: int) -> State:
        first = next(batches)
        batch, batches = jax.device_put(first), itertools.chain([first], batches)
        for turn in range(1, _TURNS + 1):
            start = time.perf_counter()
            state = run(loop, state, batches, turn * steps)
            trained = time.perf_counter()
            # A turn ends in a checkpoint, which the recipe would write less often.
            looped.append(
                trained - start - saving[-1] * (1 - steps / config.train.checkpoint_every)
            )
            for _ in range(steps if turn > 1 else 0):
                state, _ = jax.block_until_ready(loop.step(state, batch))
            bare.append(time.perf_counter() - trained)
        return state

    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.object(Loop, "run", in_turns),
        mock.patch.object(Checkpoints, "save_latest", timed_save),
    ):
        train(config, folder, data=data)
    timed = (_TURNS - 1) * steps
    return sum(looped[1:]) / timed, sum(bare[1:]) / timed
