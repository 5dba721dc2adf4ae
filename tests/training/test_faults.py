import resource
import shutil
import subprocess
import sys

import jax
import pytest

from drjax.errors import DrjaxError
from drjax.inference.bundle import Bundle
from drjax.training import train
from drjax.training.checkpoints import Checkpoints
from drjax.training.devices import ShardedStep
from tests.helpers import saved
from tests.test_stored import STORED, stored_recipe
from tests.training.test_train import losses_of, own_recipe
from tests.trees import tiny_config


@pytest.mark.slow
def test_a_run_killed_at_each_kind_of_moment_ends_bit_identical():
    command = [sys.executable, "-m", "benchmarks.faults", "--kills=5"]
    assert (
        "after 5 kills"
        in subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    )


def test_a_save_that_runs_out_of_space_leaves_the_last_checkpoint_whole(
    shared_idrid, tmp_path, monkeypatch
):
    config, save = own_recipe(steps=6, checkpoint_every=2), Checkpoints.save_latest
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    def cramped(checkpoints, step, state):
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]) if step == 4 else limits)
        try:
            save(checkpoints, step, state)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    with monkeypatch.context() as patch:
        patch.setattr(Checkpoints, "save_latest", cramped)
        with pytest.raises(DrjaxError, match=r"(?s)Can't save step 4.*Free some space"):
            train(config, tmp_path / "run", data=shared_idrid)
    assert Checkpoints(tmp_path / "run/checkpoints").latest_step == 2
    train(config, tmp_path / "run", data=shared_idrid)
    train(config, tmp_path / "whole", data=shared_idrid)
    assert losses_of(tmp_path / "run") == losses_of(tmp_path / "whole")


def test_running_out_of_memory_names_what_to_change(shared_idrid, tmp_path, monkeypatch):
    def exhausted(*_):
        raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")

    monkeypatch.setattr(ShardedStep, "place", exhausted)
    with pytest.raises(DrjaxError, match=r"Out of memory. Lower --config\.train\.micro_batch"):
        train(own_recipe(), tmp_path, data=shared_idrid)


def test_weights_that_cannot_be_had_stop_the_run(shared_idrid, tmp_path):
    config = tiny_config()
    config.model.pretrained = str(tmp_path / "gone.safetensors")
    with pytest.raises(DrjaxError, match=r"(?s)Can't get the pretrained.*model\.pretrained=PATH"):
        train(config, tmp_path, data=shared_idrid)
    assert not (tmp_path / "bundle").exists()


def test_a_model_that_marks_nothing_gets_a_warning_that_names_the_class(
    shared_idrid, tmp_path, caplog
):
    config = own_recipe(steps=30)
    config.optimizer.learning_rate, config.data.lesion_share = 1, 0
    config.train.deterministic = True
    train(config, tmp_path, data=shared_idrid)
    assert "marks no pixel as MA" in caplog.text


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("run.json", '{"format_version": 99}', "newer drjax"),
        ("run.json", '{"format_version": 1, "con', r"run\.json is damaged"),
        ("log.jsonl", "\0\0\n", r"log\.jsonl is damaged"),
        ("checkpoints/best/2/metrics/metrics", "", "Can't read the checkpoint .*best"),
        ("checkpoints/latest/2/default/manifest.ocdbt", "cut", "Can't read the checkpoint"),
    ],
)
def test_a_newer_or_damaged_run_is_refused(tmp_path, file, content, message):
    run = shutil.copytree(STORED / "format_3/run", tmp_path / "run")
    (run / file).write_text(content)
    with pytest.raises(DrjaxError, match=message):
        train(stored_recipe(steps=4), run, data="synthetic")


def test_one_flipped_bit_in_the_weights_is_refused(tmp_path):
    content = bytearray((saved(tmp_path) / "weights.safetensors").read_bytes())
    content[-1] ^= 1
    (tmp_path / "weights.safetensors").write_bytes(content)
    with pytest.raises(DrjaxError, match=r"weights\.safetensors: it is damaged"):
        Bundle.open(tmp_path)
