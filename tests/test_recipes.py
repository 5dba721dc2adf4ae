import jax
import numpy as np
import pytest

from drjax.classes import CLASSES
from drjax.errors import DrjaxError
from drjax.recipes import load_experiment, shipped_experiments
from drjax.tasks import build_task
from drjax.training import init_state, make_train_step
from drjax.training.optimizer import build_optimizer

PAPER_RATES = {"simple": 1e-3, "fcn": 5e-4, "unet": 5e-4, "segnet": 1e-3, "deeplab": 1e-3}


@pytest.mark.parametrize("name", shipped_experiments())
def test_every_experiment_gives_a_scalar_loss(name):
    config, key = load_experiment(name), jax.random.key(0)
    task = build_task(config.model, CLASSES)
    optimizer = build_optimizer(config.optimizer, steps=100)
    size = np.add((64, 96), 2 * config.data.margin)
    example = {
        "image": np.zeros((*size, 3), np.uint8),
        "masks": np.zeros((5, *size), bool),
        "annotated": np.ones(5, bool),
    }
    loss, augment = task.recipe_loss(config.loss, np.ones(6)), task.augmentation(config)
    step = make_train_step(task.network, optimizer, loss, augment=augment)
    state = jax.eval_shape(lambda: init_state(task.initialise(key), optimizer))
    _, terms = jax.eval_shape(step, state, task.collate([example]), key)
    assert {term.shape for term in terms.values()} == {()}
    assert config.crf.enabled == (name.startswith("deeplab") and name != "deeplab_quick")


@pytest.mark.parametrize("name", PAPER_RATES)
def test_the_papers_settings(name):
    config = load_experiment(name)
    optimizer = config.optimizer
    assert (optimizer.name, optimizer.momentum, optimizer.l2) == ("sgd", 0.9, 1e-4)
    assert optimizer.learning_rate == PAPER_RATES[name]
    assert (config.train.batch_size, config.train.epochs, config.data.crop) == (16, 500, None)


def test_overrides_take_their_fields_types():
    overrides = {
        "train.steps": "1e3",
        "data.crop": "none",
        "crf.enabled": "false",
        "model.options.rates": "(2, 4)",
        "model.pretrained": "weights/a b.safetensors",
    }
    config = load_experiment("deeplab", overrides)
    assert (config.train.steps, config.data.crop, config.crf.enabled) == (1000, None, False)
    assert config.model.options == {"rates": (2, 4)}
    assert config.model.pretrained == "weights/a b.safetensors"
    assert load_experiment("deeplab").model.options == {}


@pytest.mark.parametrize(
    "line", ["config.train.stpes = 1", "config.trian.steps = 1", "Config(sed=1)"]
)
def test_a_misspelt_field_in_a_file_is_placed(line, tmp_path):
    file = tmp_path / "mine.py"
    start = "from drjax.config import Config\ndef get_config():\n  config = Config()\n"
    file.write_text(f"{start}  {line}\n  return config")
    with pytest.raises(DrjaxError, match=r"mine\.py, line 4: .*(stpes|trian|sed)"):
        load_experiment(file)
