"""The flagship's recipe in miniature: several sources, mining, averaging and decisions."""

import json
import logging
import os
import signal

import jax
import numpy as np
import pytest
from safetensors.numpy import load_file

from drjax.config import ModelConfig
from drjax.evaluation import evaluate
from drjax.inference.bundle import Bundle
from drjax.recipes import load_experiment
from drjax.training import train
from drjax.training.devices import ShardedStep
from tests.trees import tiny_config, write_own


def recipe():
    config, tiny = load_experiment("lesionnet"), tiny_config(steps=6, average_steps=3)
    config.model = ModelConfig("UNet", tiny.model.options, head="sigmoid")
    config.train, config.data.scale, config.data.crop, config.data.margin = tiny.train, 0.1, 32, 32
    config.data.split.validation = 0.2
    config.data.lesion_free.photos, config.data.lesion_free.mine_every = (), 2
    return config


@pytest.fixture(scope="module")
def sources(shared_idrid, shared_healthy):
    return [shared_idrid, shared_healthy]


@pytest.fixture(scope="module")
def finished(sources, tmp_path_factory):
    return train(recipe(), tmp_path_factory.mktemp("run"), data=sources).parent


def test_a_run_stopped_between_searches_for_mistakes_resumes_bit_for_bit(
    finished, sources, tmp_path, monkeypatch
):
    def stop_in_step_three(step, state, batch):
        if state.step == 2:
            os.kill(os.getpid(), signal.SIGTERM)
        return advance(step, state, batch)

    config, advance = recipe(), ShardedStep.__call__
    with monkeypatch.context() as patch:
        patch.setattr(ShardedStep, "__call__", stop_in_step_three)
        with pytest.raises(KeyboardInterrupt):
            train(config, tmp_path, data=sources)
    assert (tmp_path / "checkpoints/latest/3").is_dir()
    train(config, tmp_path, data=sources[::-1])
    assert sorted(file.name for file in (tmp_path / "mistakes").iterdir()) == ["2.npy", "4.npy"]
    for file in ("bundle/weights.safetensors", "mistakes/4.npy", "log.jsonl"):
        assert (tmp_path / file).read_bytes() == (finished / file).read_bytes()


def test_healthy_validation_photos_are_scored_by_their_false_lesions(finished, sources):
    metrics = evaluate(sources, model=finished, split="validation", config=recipe())
    assert (metrics["photos"], metrics["lesion_free"]["photos"]) == (3, 2)
    assert metrics["photo_counts"]["classes"]["OD"]["graded"] == 1
    assert metrics["trained_on"] == []


def test_new_decisions_rewrite_a_finished_bundle_without_training(finished, sources):
    config, before = recipe(), load_file(finished / "bundle/weights.safetensors")
    config.decision.confidences = {"HE": 0.77}
    train(config, finished, data=sources)
    assert Bundle.open(finished).card.confidences == {"HE": 0.77}
    after = load_file(finished / "bundle/weights.safetensors")
    jax.tree.map(np.testing.assert_array_equal, after, before)
    assert not any(name.startswith("average") for name in after)


def test_the_calibration_is_fitted_once_for_a_set_of_decisions(finished, sources, caplog):
    config = recipe()
    config.decision.calibration, config.decision.fit_calibration = {}, True
    config.decision.thresholds = {"EX": 0.001}
    with caplog.at_level(logging.INFO):
        for _ in range(2):
            train(config, finished, data=sources)
    assert caplog.text.count("Calibrated the confidence") == 1
    assert len(Bundle.open(finished).card.calibration["EX"]) == 4


@pytest.mark.optimised
@pytest.mark.slow
def test_the_real_lesionnet_learns_with_its_own_recipe(tmp_path):
    overrides = {"model.pretrained": "none", "data.scale": "0.25", "data.split.validation": "0.1"}
    config = load_experiment("lesionnet", overrides)
    config.data.crop, config.data.margin, config.data.lesion_free.enabled = 64, 32, False
    config.optimizer.learning_rate, config.optimizer.backbone_rate = 0.004, 1
    config.train.steps, config.train.batch_size, config.train.log_every = 150, 4, 10
    train(config, tmp_path, data="synthetic")
    assert "context_backbone" in Bundle.open(tmp_path).variables["params"]
    scores = json.loads((tmp_path / "log.jsonl").read_text().splitlines()[-1])["validation"]
    # Each of these covers under 2% of a drawing, which is what guessing would score.
    assert min(scores[name]["ap"] for name in ("EX", "OD")) > 0.3


def test_without_healthy_photos_it_trains_and_says_so(shared_idrid, tmp_path, caplog):
    with caplog.at_level(logging.WARNING):
        train(recipe(), tmp_path, data=shared_idrid)
    assert "was given none" in caplog.text
    assert not (tmp_path / "mistakes").exists()


def test_the_recipe_trains_on_whole_photos_of_a_custom_set(tmp_path):
    config, data = recipe(), write_own(tmp_path / "set", names=("MA", "drusen", None, None, None))
    config.data.framing, config.data.scale, config.train.steps = "full", 1, 1
    assert Bundle.open(train(config, tmp_path / "run", data=data)).card.classes == ("MA", "drusen")
