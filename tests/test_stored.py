"""What any released version stored must open whole.

`stored/format_N` is a two-step run of `stored_recipe`, whose bundle has that format. Add one for
each new format, and never change the others.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import drjax
from drjax.data import synthetic
from drjax.data.datasets.custom import samples
from drjax.data.datasets.patients import Guess
from drjax.evaluation import evaluate
from drjax.exporting import export
from drjax.inference.bundle import FORMAT_VERSION
from drjax.training import run_folder, train
from tests.trees import tiny_config, write_own

STORED = Path(__file__).parent / "stored"
# The first formats that were released.
FIRST_BUNDLE, FIRST_RUN = 3, 2
FORMATS = [STORED / f"format_{version}" for version in range(FIRST_BUNDLE, FORMAT_VERSION + 1)]


def stored_recipe(steps=2):
    config = tiny_config(steps=steps)
    config.augment.flips, config.augment.rotation, config.augment.colour = True, 20, 0.2
    return config


def expected(stored, key):
    return json.loads((stored / "expected.json").read_text())[key]


def test_every_format_has_a_stored_example():
    def versions(name):
        return {json.loads((s / name).read_text())["format_version"] for s in FORMATS}

    assert versions("run/bundle/bundle.json") == set(range(FIRST_BUNDLE, FORMAT_VERSION + 1))
    assert versions("run/run.json") == set(range(FIRST_RUN, run_folder.FORMAT_VERSION + 1))


@pytest.mark.parametrize("stored", FORMATS, ids=lambda path: path.name)
def test_its_bundle_and_its_checkpoint_give_the_probabilities_they_gave_then(stored, tmp_path):
    for model in (stored / "run", export(stored / "run", tmp_path, checkpoint="latest")):
        planes = drjax.load(model)(synthetic.draw(0)[0]).prediction.probabilities
        np.testing.assert_allclose(
            planes[:, ::128, 80::80], expected(stored, "probabilities"), 1e-4
        )


@pytest.mark.parametrize("stored", FORMATS, ids=lambda path: path.name)
def test_its_run_continues_as_it_would_have_then(stored, tmp_path):
    run = shutil.copytree(stored / "run", tmp_path / "run")
    train(stored_recipe(steps=4), run, data="synthetic")
    losses = [json.loads(line)["loss"] for line in (run / "log.jsonl").read_text().splitlines()]
    np.testing.assert_allclose(losses, expected(stored, "losses"), rtol=1e-3)


def test_a_run_that_split_by_photo_keeps_that_split(tmp_path, monkeypatch, caplog):
    data, run = tmp_path / "set", tmp_path / "run"
    for number in range(12):
        stem = f"P0{number // 3}_left_2024-03-0{1 + number % 3}"
        write_own(data, [number], photo=f"images/{stem}.png", mask=f"masks/{stem}_{{1}}.png")
    with monkeypatch.context() as as_released:
        as_released.setattr(samples, "guess_patients", lambda names: Guess([""] * len(names)))
        train(stored_recipe(), run, data=data)
        before = evaluate(data, model=run)
    record = json.loads((run / "run.json").read_text())
    del record["split_by_current_rules"], record["code_settings"]
    (run / "run.json").write_text(json.dumps(record))
    assert evaluate(data, model=run) == before
    assert "of patients that it was trained on" in caplog.text
    for ledger in run.glob(".drjax_written*"):
        ledger.unlink()
    (run / "validation.png").write_text("Mine")
    for steps in (3, 4):
        train(stored_recipe(steps), run, data=data)
    assert [file.read_text() for file in run.glob("earlier_*/validation.png")] == ["Mine"]
    assert evaluate(data, model=run)["trained_on"] == []
