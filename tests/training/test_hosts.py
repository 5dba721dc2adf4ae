"""One device, four simulated ones, and two real processes on loopback must agree."""

import contextlib
import csv
import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
import pytest

from drjax import hosts
from drjax.config import AugmentConfig, LesionFreeConfig
from drjax.errors import DrjaxError
from drjax.evaluation import evaluate
from drjax.exporting import export
from drjax.inference.bundle import Bundle
from drjax.prediction import predict_photos
from drjax.training import train
from drjax.training.checkpoints import saved_steps
from tests.helpers import assert_close
from tests.training.test_train import log_of, losses_of
from tests.trees import tiny_config, write_healthy, write_own

ROOT = Path(__file__).parents[2]
# Each layout saves a checkpoint that another resumes, and resumes another's.
LAYOUTS = ("one", "four", "two", "one")


def get_config(steps=2):
    """This file is also the experiment of the commands that it runs."""
    config = tiny_config(
        steps=steps, batch_size=8, micro_batch=4, validate_every=2, average_steps=3
    )
    config.augment = AugmentConfig(flips=True, rotation=10, colour=0.1)
    config.data.lesion_free = LesionFreeConfig(enabled=True, mine_every=3)
    return config


def work(top, steps, scores):
    """Continues the run, then perhaps scores and predicts with the unbroken run's model."""
    train(get_config(steps), top / "run", data=[top / "set", top / "healthy"])
    if scores:
        evaluate(top / "set", model=top / "whole", out=top / scores / "scores")
        predict_photos(top / "set/test/images", top / scores / "found", model=top / "whole")


def free_address():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


@contextlib.contextmanager
def started(commands, devices=1, **options):
    variables = {"JAX_NUM_CPU_DEVICES": str(devices), "JAX_PLATFORMS": "cpu"}
    processes = [
        subprocess.Popen(
            [sys.executable, *map(str, c)], env=os.environ | variables, cwd=ROOT, **options
        )
        for c in commands
    ]
    try:
        yield processes
    finally:
        for process in processes:
            process.kill()


def exit_codes(processes):
    return [process.wait(240) for process in processes]


@pytest.fixture(scope="module")
def top(tmp_path_factory):
    top = tmp_path_factory.mktemp("hosts")
    for split, numbers in (("train", range(1, 9)), ("valid", (9, 10, 11)), ("test", range(12, 39))):
        write_own(top / "set" / split, numbers)
    write_healthy(top / "healthy")
    return top


@pytest.fixture(scope="module")
def relayed(top):
    train(get_config(2 * len(LAYOUTS)), top / "whole", data=[top / "set", top / "healthy"])
    for turn, layout in enumerate(LAYOUTS, 1):
        steps, scores = 2 * turn, layout * (turn <= 3)
        if layout == "one":
            work(top, steps, scores)
            continue
        address, count = free_address(), 1 + (layout == "two")
        script = (
            "from tests.training.test_hosts import *\n"
            f"hosts.join({address!r}, {count}, int(sys.argv[1]))\n"
            f"assert jax.device_count() == {2 if layout == 'two' else 4}\n"
            f"work(Path({str(top)!r}), {steps}, {scores!r})"
        )
        with started(
            [["-c", script, i] for i in range(count)], 4 if count == 1 else 1
        ) as processes:
            assert exit_codes(processes) == [0] * count
    return top


@pytest.mark.slow
def test_losses_weights_and_statistics_are_those_of_one_device(relayed, tmp_path):
    assert [entry["step"] for entry in log_of(relayed / "run")] == list(range(1, 9))
    np.testing.assert_allclose(losses_of(relayed / "run"), losses_of(relayed / "whole"), rtol=1e-4)
    ours, theirs = (
        Bundle.open(export(relayed / name, tmp_path / name, checkpoint="latest")).variables
        for name in ("run", "whole")
    )
    assert ours["batch_stats"]
    jax.tree.map(lambda a, b: assert_close(a, b, 1e-3), ours, theirs)


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["four", "two"])
def test_each_of_27_photos_is_scored_and_predicted_once(relayed, layout):
    for name in (
        "scores/metrics.json",
        "scores/per_image.csv",
        "found/lesions.csv",
        "found/summary.csv",
    ):
        assert (relayed / layout / name).read_text() == (relayed / "one" / name).read_text()
    metrics = json.loads((relayed / layout / "scores/metrics.json").read_text())
    assert np.sum(metrics["paper"]["confusion"]) == 27 * 120 * 170
    with (relayed / layout / "found/summary.csv").open() as file:
        assert len({row["file"] for row in csv.DictReader(file)}) == 27


@pytest.mark.slow
def test_when_one_process_dies_the_other_fails_and_the_same_command_resumes(top):
    run = top / "dying"

    def commands():
        flags = [f"--config={__file__}", f"--data={top}/set", f"--workdir={run}"]
        settings = {"steps": 100_000, "checkpoint_every": 4, "validate_every": 100_000}
        flags += [f"--config.train.{name}={value}" for name, value in settings.items()]
        flags += [f"--coordinator={free_address()}", "--processes=2"]
        return [["-m", "drjax.train", *flags, f"--process_id={index}"] for index in range(2)]

    def await_save(processes, after):
        while not any(p.name.isdigit() and int(p.name) > after for p in run.glob("*/latest/*")):
            assert [process.poll() for process in processes] == [None, None]
            time.sleep(0.05)

    with started(commands()) as processes:
        await_save(processes, 0)
        processes[1].kill()
        assert exit_codes(processes)[0] != 0
    with started(commands(), stderr=subprocess.PIPE, text=True) as processes:
        await_save(processes, first := saved_steps(run / "checkpoints")["latest"])
        # A signal to either saves both.
        processes[1].send_signal(signal.SIGTERM)
        assert exit_codes(processes) == [130, 130]
        assert f"Resuming from step {first}" in processes[0].stderr.read()
    last = saved_steps(run / "checkpoints")["latest"]
    assert [entry["step"] for entry in log_of(run)] == list(range(1, last + 1))


def test_a_slurm_step_is_joined_unless_told_otherwise(monkeypatch):
    calls = []
    monkeypatch.setattr(jax.distributed, "initialize", lambda *given, **_: calls.append(given))
    hosts.join()
    with pytest.raises(DrjaxError, match="--coordinator=HOST:PORT"):
        hosts.join(processes=2)
    monkeypatch.setenv("SLURM_NTASKS", "8")
    hosts.join()  # A batch script itself is not one of its tasks.
    monkeypatch.setenv("SLURM_STEP_NODELIST", "node[1-2]")
    hosts.join(processes=1)
    assert not calls
    hosts.join()
    assert calls == [(None, None, None)]
