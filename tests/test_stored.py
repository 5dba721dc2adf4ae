"""What earlier versions stored must open whole. `stored/format_1` is a run of `recipe()`."""

import json
import shutil
from pathlib import Path

import numpy as np

import drjax
from drjax.data import synthetic
from drjax.training import train
from tests.trees import tiny_config

STORED = Path(__file__).parent / "stored/format_1"
EXPECTED = json.loads((STORED / "expected.json").read_text())


def recipe(steps=2):
    config = tiny_config(steps=steps)
    config.augment.flips, config.augment.rotation, config.augment.colour = True, 20, 0.2
    return config


def test_a_format_1_bundle_gives_the_probabilities_it_gave_then():
    probabilities = drjax.load(STORED / "run")(synthetic.draw(0)[0]).prediction.probabilities
    np.testing.assert_allclose(
        probabilities[:, ::128, 80::80], EXPECTED["probabilities"], rtol=1e-4
    )


def test_a_format_1_run_continues_as_it_would_have_then(tmp_path):
    run = shutil.copytree(STORED / "run", tmp_path / "run")
    train(recipe(steps=4), run, data="synthetic")
    losses = [json.loads(line)["loss"] for line in (run / "log.jsonl").read_text().splitlines()]
    np.testing.assert_allclose(losses, EXPECTED["losses"], rtol=1e-3)
