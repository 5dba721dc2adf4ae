import json
import os
import re
import subprocess
import sys

import pytest

from drjax import compare, evaluate, export, predict, study, train


def run(*arguments, cwd=None):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=True)


@pytest.mark.optimised
@pytest.mark.slow  # CI checks that on the wheel.
def test_the_demo_learns_and_is_scored_on_held_out_photos(tmp_path):
    run("-m", "drjax.train", "--config=demo", cwd=tmp_path)
    assert (tmp_path / "runs/demo/validation.png").is_file()
    arguments = ["--model=runs/demo", "--data=synthetic", "--out=scores"]
    table = run("-m", "drjax", "evaluate", *arguments, cwd=tmp_path).stdout
    metrics = json.loads((tmp_path / "scores/metrics.json").read_text())
    assert (metrics["split"], metrics["photos"], metrics["trained_on"]) == ("test", 12, [])
    assert metrics["lesion_mean"]["dice"] > 0.5
    assert f"{100 * metrics['lesion_mean']['dice']:.1f}" in table


@pytest.mark.parametrize(
    "command",
    [
        ["drjax"],
        ["drjax", "evaluate"],
        *(
            [f"drjax.{name}"]
            for name in ("train", "predict", "prepare", "compare", "export", "study", "review")
        ),
    ],
)
def test_help_fits_a_screen_shows_an_example_and_loads_no_jax(command):
    result = run("-X", "importtime", "-m", *command, "--help")
    assert len(result.stdout.splitlines()) <= 24
    assert re.search(r"drjax \w+ (--\w+|scores/|results )", result.stdout)
    assert "jaxlib" not in result.stderr


@pytest.mark.parametrize(
    ("command", "arguments", "message"),
    [
        (train, [], "one of: deeplab,"),
        (train, ["--config=deplab"], "Did you mean 'deeplab'?"),
        (train, ["--config=fcn"], "ieee-dataport.org"),
        (train, ["--config=fcn", "--data=A.", "Segmentation.zip"], "Quote a path"),
        (
            train,
            ["--config=fcn", "--workdir=a", "--workdir=b"],
            "--workdir was given more than once",
        ),
        (train, ["--config=fcn", "--workdr=x"], "Did you mean '--workdir'?"),
        (train, ["--config=fcn", "--config.train.stpes=1"], "Did you mean 'steps'?"),
        (train, ["--config=fcn", "--config.train.steps=0"], "greater than 0"),
        (train, ["--config=unet", "--config.model.options.encodr=plain"], "'encoder'?"),
        (train, ["--config=unet", "--config.model.options.encoder=vgg"], "Set encoder='vgg16'"),
        (train, ["--config=deeplab", "--config.crf.options.colour_sigma=0"], "colour_sigma"),
        (train, ["--config=fcn", "--config.optimizer.options.nesterov=flase"], "true or false"),
        (evaluate, ["--model=x"], "--out"),
        (evaluate, ["--model=x", "--out=x", "--config.seed=1"], "has no effect"),
        (evaluate, ["--out=x", "--model=a", "--predictions=b"], "one of --model"),
        (predict, ["--out=x"], "try --sample"),
        (predict, ["--sample"], "--out"),
        (predict, ["gone.jpg", "--out=x"], "gone.jpg doesn't exist"),
        (predict, [".", "--out=x"], "Found no photo"),
        (train, ["--config=demo", "--config.decision.thresholds.MAA=0.3"], "Did you mean 'MA'?"),
        (train, ["--config=demo", "--config.decision.thresholds.MA=50"], "less than 1"),
        (evaluate, ["--out=x", "--model=gone"], "gone is neither a bundle"),
        (train, ["--config=finetune", "--model=gone"], "gone is neither a bundle"),
        (compare, ["a", "--out=x"], "two or more"),
        (compare, ["a", "b", "--out=x"], "holds no whole evaluation"),
        (study, ["--out=x"], "--budget=reduced"),
        (export, ["--out=x", "--size=big"], "HEIGHTxWIDTH"),
        (export, ["--out=x", "--checkpoint=best"], "It keeps: none"),
    ],
)
def test_mistakes_get_a_short_message(
    command, arguments, message, capsys, monkeypatch, tmp_path, empty_cache
):
    monkeypatch.setattr(command, "set_up_process", lambda **_: None, raising=False)
    monkeypatch.chdir(tmp_path)
    assert command.main(arguments) == 1
    error = capsys.readouterr().err
    assert message in error
    assert len(error.splitlines()) <= 3
    assert not (tmp_path / "runs").exists()


def test_importing_the_array_code_loads_no_data_stack_and_touches_nothing():
    script = """
import sys, jax
settings = dict(jax.config.values)
import drjax.models, drjax.losses, drjax.metrics
from jax._src import xla_bridge
assert not xla_bridge.backends_are_initialized()
assert all(jax.config.values[name] == value for name, value in settings.items())
print(*sys.modules)
"""
    loaded = set(run("-c", script).stdout.split())
    assert not loaded & {"tensorflow_datasets", "grain", "orbax.checkpoint", "matplotlib", "torch"}


@pytest.mark.parametrize(
    ("module", "unneeded"),
    [
        ("prediction", {"tensorflow_datasets", "grain", "orbax.checkpoint", "matplotlib"}),
        ("comparison", {"tensorflow_datasets", "grain", "flax", "matplotlib"}),
        ("training", {"tensorflow_datasets", "torch"}),
    ],
)
def test_a_command_starts_without_the_libraries_that_it_does_not_need(module, unneeded):
    script = f"import drjax.{module}; import sys; print(*sys.modules)"
    assert not unneeded & set(run("-c", script).stdout.split())


def test_an_empty_cache_variable_means_the_usual_place_and_a_limit(tmp_path):
    code = (
        "import jax; from drjax import runtime; runtime.keep_compiled_programs();"
        "print(jax.config.jax_compilation_cache_dir, jax.config.jax_compilation_cache_max_size)"
    )
    environment = os.environ | {"XDG_CACHE_HOME": "", "HOME": str(tmp_path)}
    del environment["JAX_COMPILATION_CACHE_DIR"]
    printed = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert printed.split() == [str(tmp_path / ".cache/drjax/jax"), "2000000000"]
