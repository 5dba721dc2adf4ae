import dataclasses
import functools
import json
import os
import re
import shutil
import signal

import filelock
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax.traverse_util import flatten_dict

from drjax import losses
from drjax.config import AugmentConfig, LossConfig, ModelConfig, OptimizerConfig, WeightedLoss
from drjax.errors import DrjaxError
from drjax.evaluation import evaluate
from drjax.inference.bundle import Bundle
from drjax.tasks import build_task
from drjax.training import logs, memory, train
from drjax.training.cards import with_encoder
from drjax.training.checkpoints import Checkpoints
from drjax.training.step import State
from tests.helpers import assert_close, card
from tests.trees import MASKS, PHOTOS, TEST, mask_path, tiny_config


def log_of(folder):
    return [json.loads(line) for line in (folder / "log.jsonl").read_text().splitlines()]


def losses_of(folder):
    return [entry["loss"] for entry in log_of(folder)]


def recipe(**train):
    config = tiny_config(**{"validate_every": 2} | train)
    config.augment = AugmentConfig(flips=True, rotation=10, translation=0.1, colour=0.1)
    return config


@pytest.fixture(scope="module")
def finished(shared_idrid, tmp_path_factory):
    return train(recipe(), tmp_path_factory.mktemp("run"), data=shared_idrid).parent


@pytest.fixture
def run(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "moved")


def test_the_run_folder(finished):
    record = json.loads((finished / "run.json").read_text())
    assert record["config"]["train"]["steps"] == 4
    assert record["versions"]["jax"] == jax.__version__
    log, training = log_of(finished), Bundle.open(finished).card.training
    assert [entry["step"] for entry in log] == [1, 2, 3, 4]
    scores = {e["step"]: e["validation"]["score"] for e in log if "validation" in e}
    assert list(scores) == [2, 4]
    assert training.chosen_step == max(scores, key=scores.get)
    assert training.fingerprint == record["data_fingerprint"]
    assert (len(training.training_photos), len(training.validation_photos)) == (5, 1)
    assert (finished / "validation.png").stat().st_size > 0
    assert list((finished / "tensorboard").glob("events.*"))


def test_a_terminated_run_saves_and_resumes_bit_for_bit(
    finished, shared_idrid, tmp_path, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setattr(logs.RunProgress, "update", lambda *_: os.kill(os.getpid(), signal.SIGTERM))
        with pytest.raises(KeyboardInterrupt):
            train(recipe(), tmp_path, data=shared_idrid)
    assert Checkpoints(tmp_path / "checkpoints").latest_step == 2
    with (tmp_path / "log.jsonl").open("a") as file:
        file.write('{"step": 3, "loss": 1.0}\n{"step": 4, "lo')
    train(recipe(), tmp_path, data=shared_idrid)
    assert log_of(tmp_path) == log_of(finished)
    weights = "bundle/weights.safetensors"
    assert (tmp_path / weights).read_bytes() == (finished / weights).read_bytes()


def test_a_finished_run_is_left_alone_and_more_steps_continue_it(run, shared_idrid):
    def stamps():
        return {
            p: p.stat().st_mtime_ns for p in run.rglob("*") if p.is_file() and p.name != "run.lock"
        }

    before = stamps()
    train(recipe(), run, data=shared_idrid)
    assert stamps() == before
    train(recipe(steps=6, micro_batch=2), run, data=shared_idrid)
    assert [entry["step"] for entry in log_of(run)] == [1, 2, 3, 4, 5, 6]
    assert Bundle.open(run).card.training.steps == 6


def test_another_recipe_other_data_or_a_live_run_is_refused(run, idrid):
    config = recipe()
    config.optimizer.learning_rate = 0.5
    with pytest.raises(DrjaxError, match=r"optimizer\.learning_rate was 0\.01 and is now 0\.5"):
        train(config, run, data=idrid)
    with filelock.FileLock(run / "run.lock"), pytest.raises(DrjaxError, match="Another process"):
        train(recipe(), run, data=idrid)
    mask_path(idrid, 2, "MA").unlink()
    with pytest.raises(DrjaxError, match="photos or masks differ"):
        train(recipe(), run, data=idrid)


def test_a_finished_model_without_its_checkpoints_is_not_trained_over(run, shared_idrid):
    shutil.rmtree(run / "checkpoints")
    with pytest.raises(DrjaxError, match="no checkpoint to continue"):
        train(recipe(steps=6), run, data=shared_idrid)
    assert len(log_of(run)) == Bundle.open(run).card.training.steps == 4


def test_a_folder_of_other_files_is_not_overwritten(shared_idrid, tmp_path):
    (tmp_path / "log.jsonl").write_text("mine")
    with pytest.raises(DrjaxError, match=r"holds log\.jsonl but no run\.json"):
        train(recipe(), tmp_path, data=shared_idrid)


def test_the_latest_and_the_best_checkpoint_are_both_kept(tmp_path):
    checkpoints = Checkpoints(tmp_path)
    for step, score in [(1, 0.2), (2, 0.7), (3, 0.4)]:
        variables = {"params": {"kernel": jnp.full(2, step)}}
        checkpoints.offer_best(step, variables, score)
        checkpoints.save_latest(step, State(variables, (), step))
    reopened = Checkpoints(tmp_path)
    assert (reopened.latest_step, reopened.best_step) == (3, 2)
    assert reopened.restore_best(variables)["params"]["kernel"].tolist() == [2, 2]


class Pixelwise(nn.Module):
    """A user's own network."""

    num_classes: int

    @nn.compact
    def __call__(self, images, train):
        return nn.Dense(self.num_classes)(images)


def own_recipe(**train):
    config = tiny_config(**train)
    config.model, config.loss = ModelConfig(Pixelwise), LossConfig(class_weights=None)
    return config


@pytest.mark.parametrize("overlap", [0, 1])
def test_accumulation_gives_the_whole_batchs_update_without_any_test_photo(
    overlap, idrid, tmp_path
):
    def recipe(**train):
        config = own_recipe(average_steps=2, **train)
        config.loss = LossConfig(soft_iou=overlap, tversky=overlap, log_overlap=True)
        config.augment = AugmentConfig(flips=True, rotation=30, colour=0.2)
        return config

    shutil.rmtree(idrid / PHOTOS / TEST)
    shutil.rmtree(idrid / MASKS / TEST)
    whole = train(recipe(), tmp_path / "whole", data=idrid)
    parts = train(recipe(micro_batch=1), tmp_path / "parts", data=idrid)
    assert_close(losses_of(parts.parent), losses_of(whole.parent))
    jax.tree.map(assert_close, Bundle.open(parts).variables, Bundle.open(whole).variables)


def test_own_network_and_loss_with_a_sigmoid_head(shared_idrid, tmp_path):
    def squared(logits, targets, *, valid, activation):
        return jnp.mean(valid * (jax.nn.sigmoid(logits) - targets) ** 2)

    config = own_recipe()
    config.model.head, config.loss = (
        "sigmoid",
        LossConfig(tversky=2, custom=(squared, WeightedLoss(squared, 0.25))),
    )
    train(config, tmp_path, data=shared_idrid)
    entry = log_of(tmp_path)[0]
    terms = entry["cross_entropy"] + entry["tversky"] + 1.25 * entry["custom0_squared"]
    assert entry["custom1_squared"] == pytest.approx(entry["custom0_squared"] / 4)
    assert entry["loss"] == pytest.approx(terms)
    with pytest.raises(DrjaxError, match="holds a Pixelwise"):
        evaluate(shared_idrid, model=tmp_path)
    assert evaluate(shared_idrid, model=tmp_path, config=config, crf=True)["photos"] == 3


def test_a_loss_with_other_arguments_is_another_recipe(shared_idrid, tmp_path):
    def tversky_recipe(weight):
        config = own_recipe(steps=1)
        config.loss.custom = (functools.partial(losses.tversky, false_negative_weight=weight),)
        return config

    for _ in range(2):
        train(tversky_recipe(0.7), tmp_path, data=shared_idrid)
    with pytest.raises(DrjaxError, match=r"loss\.custom has other arguments"):
        train(tversky_recipe(0.9), tmp_path, data=shared_idrid)


def test_optax_objects_train_as_their_names_do_and_resume(shared_idrid, tmp_path):
    optimizers = {
        "named": OptimizerConfig("adam", 0.02, l2=0),
        "scheduled": OptimizerConfig("adam", schedule=optax.constant_schedule(0.02), l2=0),
        "whole": optax.adam(0.02),
    }
    for name, optimizer in optimizers.items():
        for steps in (2, 4) if name == "whole" else (4,):
            config = own_recipe(steps=steps)
            config.optimizer, config.data.split.validation = optimizer, 0
            train(config, tmp_path / name, data=shared_idrid)
        assert_close(losses_of(tmp_path / name), losses_of(tmp_path / "named"))
    config.optimizer = optax.adam(0.03)
    with pytest.raises(DrjaxError, match="optimizer has other arguments"):
        train(config, tmp_path / "whole", data=shared_idrid)
    config.optimizer = optimizers["named"]
    with pytest.raises(DrjaxError, match="optimizer was 'GradientTransformation"):
        train(config, tmp_path / "whole", data=shared_idrid)


def test_the_encoder_follows_the_weights_and_a_resumed_run_needs_them_no_more(tmp_path):
    with pytest.raises(DrjaxError, match="encoder='vgg16'"):
        with_encoder(ModelConfig("UNet", {"encoder": "vgg16"}, "timm/resnet34.tv_in1k"), None)
    model = with_encoder(ModelConfig("UNet", pretrained="timm/resnet34.tv_in1k"), None)
    assert model.options == {"encoder": "resnet34"}
    gone = ModelConfig("UNet", pretrained=str(tmp_path / "gone.safetensors"))
    assert with_encoder(gone, card(model)).options == model.options


def test_divergence_stops_the_run_and_keeps_the_last_good_state(shared_idrid, tmp_path):
    config = own_recipe(steps=9, checkpoint_every=1)
    config.optimizer = OptimizerConfig(learning_rate=1e17)
    with pytest.raises(
        DrjaxError, match=r"not finite at step \d\. The checkpoint of step \d is kept"
    ):
        train(config, tmp_path, data=shared_idrid)
    assert np.isfinite(losses_of(tmp_path)).all()


def test_a_small_memory_limit_splits_the_batch_or_says_what_to_change(
    shared_idrid, tmp_path, caplog
):
    config = own_recipe(steps=1, memory_gb=0.006)
    config.data.crop = None
    with caplog.at_level("INFO", "drjax"):
        train(config, tmp_path / "fits", data=shared_idrid)
    assert re.search("A step takes [12] at a time", caplog.text)
    config.train = dataclasses.replace(config.train, memory_gb=1e-5)
    with pytest.raises(DrjaxError, match=r"config\.data\.crop"):
        train(config, tmp_path / "tight", data=shared_idrid)


def test_the_batch_is_split_where_a_map_would_have_too_many_elements(
    shared_idrid, tmp_path, caplog, monkeypatch
):
    config = own_recipe(steps=1)
    monkeypatch.setattr(memory, "_MOST_ELEMENTS", 3 * config.data.crop**2)
    with caplog.at_level("INFO", "drjax"):
        train(config, tmp_path, data=shared_idrid)
    assert config.train.batch_size > 1
    assert "A step takes 1 at a time" in caplog.text


@pytest.mark.slow
def test_the_detector_trains_and_is_scored_on_whole_photos(shared_idrid, tmp_path):
    config = tiny_config(steps=2, batch_size=1)
    config.data.crop, config.data.scale = 64, 0.75
    config.model = ModelConfig(
        "FasterRCNN", {"depth": 18, "sampled_regions": 8, "max_detections": 64, "frozen_stages": 1}
    )
    config.optimizer = OptimizerConfig("adam", 1e-5, l2=0.1)
    train(config, tmp_path, data=shared_idrid)
    bundle = Bundle.open(tmp_path)
    task = build_task(bundle.card.model, bundle.card.classes)
    before = flatten_dict(task.initialise(jax.random.key(config.seed))["params"])
    after = flatten_dict(bundle.variables["params"])
    kernels = [path for path in before if path[-1] == "kernel"]
    unmoved = [path for path in kernels if np.array_equal(before[path], after[path])]
    assert unmoved == list(filter(task.network.is_frozen, kernels)) != []
    assert len(log_of(tmp_path)[0].keys() - {"step", "loss"}) == 4
    assert len(Bundle.open(tmp_path).card.model.options["anchor_sizes"]) > 3
    boxes = evaluate(shared_idrid, model=tmp_path)["boxes"]
    assert boxes["classes"]["MA"]["photos"] == 3
    assert boxes["classes"]["MA"]["true_boxes"] > 0
