import dataclasses
import json
import shutil

import jax
import numpy as np
import pytest
from PIL import Image

import drjax
from drjax.classes import CLASSES
from drjax.config import ModelConfig
from drjax.data.sources import open_dataset
from drjax.data.splits import select
from drjax.errors import DrjaxError
from drjax.evaluation import evaluate
from drjax.exporting import export
from drjax.inference.bundle import Bundle
from drjax.recipes import load_experiment
from drjax.tasks import build_task
from drjax.training import train
from drjax.training.finetuning import resolve, transfer
from tests.helpers import assert_close, card, normal, random_variables
from tests.trees import drawing, save, tiny_config, write_own

NEW = ("hard exudates", "drusen", "MA")


def transferred(model):
    tasks = [build_task(model, classes) for classes in (CLASSES, NEW)]
    old, fresh = (
        random_variables(jax.eval_shape(task.initialise, jax.random.key(0)), seed)
        for seed, task in enumerate(tasks)
    )
    own = dataclasses.replace(card(model), classes=NEW, thresholds=dict.fromkeys(NEW, 0.5))
    return tasks, old, fresh, transfer(Bundle(card(model), old), fresh, own)


@pytest.mark.parametrize(
    ("model", "ours", "theirs"),
    [
        (ModelConfig("LesionNet", {"context": False}, head="sigmoid"), [0, 2], [2, 0]),
        (ModelConfig("Simple", {"width": 4}), [0, 1, 3], [0, 3, 1]),
    ],
)
def test_shared_classes_keep_their_logits(model, ours, theirs):
    tasks, old, _, new = transferred(model)
    images = normal(1, 32, 32, 3)
    before, after = (
        jax.jit(t.network.apply)(v, images) for t, v in zip(tasks, (old, new), strict=True)
    )
    assert_close(after[..., ours], before[..., theirs])


def test_the_detectors_scores_carry_over_for_each_anchor(tmp_path):
    model = ModelConfig("FasterRCNN", {"depth": 18})
    _, old, fresh, new = transferred(model)
    name = next(name for name in new["params"]["proposal_head"] if name.startswith("scores"))
    old, fresh, new = (v["params"]["proposal_head"][name]["bias"] for v in (old, fresh, new))
    np.testing.assert_array_equal(new.reshape(-1, 3)[:, [0, 2]], old.reshape(-1, 5)[:, [2, 0]])
    np.testing.assert_array_equal(new[1::3], fresh[1::3])
    config, _ = resolve(load_experiment("finetune"), card(model))
    build_task(config.model, NEW).check(config)


@pytest.fixture(scope="module")
def top(tmp_path_factory, shared_idrid):
    """A start trained on IDRiD's layout, and two folds fine-tuned from it on other classes."""
    top, config = tmp_path_factory.mktemp("finetune"), tiny_config(steps=60, log_every=60)
    config.model.head, config.optimizer.name = "sigmoid", "adam"
    train(config, top / "start", data=shared_idrid)
    write_own(top / "set", range(11, 21), names=(None, "bleed", "EX", None, None))
    train(recipe(top), top / "folds", data=top / "set")
    return top


def recipe(top, steps=4):
    config = tiny_config(steps=steps, validate_every=2)
    config.model, config.start_from = ModelConfig(), str(top / "start")
    config.data.split.folds, config.decision.fit_thresholds = 2, True
    return config


def test_the_fitted_threshold_has_nearly_the_best_dice_on_the_validation_photos(top):
    model, dataset = drjax.load(top / "folds/fold_0"), open_dataset(top / "set")
    own = model.predictor.card
    assert (own.classes, own.model.head) == (("EX", "bleed"), "sigmoid")
    frames = [r.read() for r in select(dataset.samples, "validation", own.training.split)]
    scores = np.stack([model(image).probabilities["EX"] for image, _ in frames])
    truth = np.stack([masks[0] for _, masks in frames])

    def dice(threshold):
        return 2 * (truth & (scores > threshold)).sum() / (truth.sum() + (scores > threshold).sum())

    assert own.thresholds["EX"] == own.training.fitted_thresholds["EX"] != 0.5
    assert dice(own.thresholds["EX"]) >= 0.989 * max(map(dice, np.arange(5, 96) / 100)) > dice(0.5)


def test_folds_score_the_photos_they_held_out_and_join_for_the_test(top):
    # Camera marks depend on which photos are scored together.
    options = {"split": "validation", "camera_marks": False}
    crossed = evaluate(top / "set", model=top / "folds", **options)
    assert (crossed["photos"], crossed["cross_validated"], crossed["trained_on"]) == (8, True, [])
    parts = [evaluate(top / "set", model=top / f"folds/fold_{k}", **options) for k in (0, 1)]
    np.testing.assert_array_equal(
        crossed["paper"]["confusion"], np.add(*(part["paper"]["confusion"] for part in parts))
    )
    joined = evaluate(top / "set", model=top / "folds")
    assert (joined["photos"], joined["trained_on"], joined["network"]) == (2, [], "UNet (2 models)")


def test_a_resaved_photo_of_the_run_or_of_its_start_is_recognised(top, tmp_path):
    write_own(tmp_path, (1, 2, 3, 11, 12, 13, 30), names=(None, None, "EX", None, None))
    for path in tmp_path.glob("images/*"):
        Image.open(path).save(path.with_suffix(".jpg"))
        path.unlink()
    metrics = evaluate(tmp_path, model=top / "folds", split="all")
    met = {*metrics["trained_on"], *metrics["validated_on"]}
    assert {"eye1.jpg", "eye2.jpg", "eye3.jpg"} < met
    assert "eye30.jpg" not in met
    assert metrics["classes"]["bleed"]["iou"] is None
    save(drawing(1)[1][0], tmp_path / "masks/drusen/eye1.png")
    shutil.rmtree(tmp_path / "masks/EX")
    with pytest.raises(DrjaxError, match="The model marks EX, bleed, and the data set has drusen"):
        evaluate(tmp_path, model=top / "folds", split="all")


def test_a_run_continues_without_its_start_and_a_given_threshold_wins(top, tmp_path):
    folds, config = shutil.copytree(top / "folds", tmp_path / "folds"), recipe(top, steps=6)
    config.data.split.fold, config.decision.thresholds = 1, {"hard exudates": 0.123}
    (top / "start").rename(top / "away")
    try:
        own = Bundle.open(train(config, folds, data=top / "set")).card
    finally:
        (top / "away").rename(top / "start")
    assert (own.training.steps, own.thresholds["EX"]) == (6, 0.123)
    with pytest.raises(DrjaxError, match=r"another run, with data\.split\.folds"):
        train(tiny_config(), folds, data=top / "set")


def test_any_checkpoint_of_an_unfinished_run_becomes_a_bundle(top, tmp_path):
    finished = Bundle.open(top / "folds/fold_0")
    run = shutil.copytree(top / "folds/fold_0", tmp_path / "run")
    assert Bundle.open(export(run, tmp_path / "copy")).card == finished.card
    shutil.rmtree(run / "bundle")
    best = Bundle.open(export(run / "checkpoints/best", tmp_path / "best"))
    jax.tree.map(np.testing.assert_array_equal, best.variables, finished.variables)
    export(run / "checkpoints/latest/4", tmp_path / "last")
    assert json.loads((tmp_path / "last/bundle.json").read_text())["training"]["chosen_step"] == 4
    assert drjax.load(tmp_path / "last")(drawing(1)[0]).masks.keys() == {"EX", "bleed"}
    with pytest.raises(DrjaxError, match=r"no checkpoint '3'. It keeps: best .*latest \(step 4\)"):
        export(run, tmp_path / "none", checkpoint=3)
    with pytest.raises(DrjaxError, match="already holds a model"):
        export(run, tmp_path / "best")
