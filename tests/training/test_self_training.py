import logging

import numpy as np
import pytest

import drjax
from drjax.config import ModelConfig
from drjax.data.sources import open_dataset
from drjax.errors import DrjaxError
from drjax.inference.bundle import Bundle
from drjax.inference.predictor import Predictor
from drjax.training import train
from drjax.training.photos import RunPhotos
from tests.data.test_graded import write_photos
from tests.helpers import saved
from tests.trees import tiny_config


@pytest.fixture(scope="module")
def teacher(tmp_path_factory):
    return saved(tmp_path_factory.mktemp("teacher"))


@pytest.fixture(scope="module")
def sources(shared_idrid, tmp_path_factory):
    names = ["none/a.png", "mild/b.png", "severe/c.png"]
    return [shared_idrid, write_photos(tmp_path_factory.mktemp("graded"), names)]


def recipe(teacher, framing="retina"):
    config = tiny_config(steps=2)
    config.model = ModelConfig("UNet", config.model.options, head="sigmoid")
    config.data.framing, config.data.scale = framing, 0.2 if framing == "retina" else 1
    config.data.self_training.teacher, config.data.self_training.tta = str(teacher), False
    return config


def photos_of(config, sources):
    return RunPhotos(config, open_dataset(sources, config.data))


def test_the_masks_are_the_teachers_probabilities_within_the_grade(teacher, sources, monkeypatch):
    photos = photos_of(recipe(teacher), sources)
    mild, severe = photos.teacher.labelled(photos.unlabelled, photos.dataset.classes)
    expected = drjax.load(teacher).predictor(severe.read_image()).probabilities
    np.testing.assert_allclose(severe.read()[1] / 255, expected, atol=1 / 30 + 1e-6)
    assert mild.read()[1].any((1, 2)).tolist() == [True, False, False, False, True]

    monkeypatch.setattr(Predictor, "logits", None)
    again = photos_of(recipe(teacher, "full"), sources).sampler.frames[-1]
    np.testing.assert_array_equal(again.read()[1], severe.read()[1] > 127)


def test_the_teachers_photos_get_their_share_of_the_crops(teacher, sources):
    config = recipe(teacher)
    config.data.self_training.share, config.data.lesion_free.share = 0.25, 0
    sampler, rng = photos_of(config, sources).sampler, np.random.default_rng(0)
    sampler._cut = lambda index, corner: sampler.frames[index].unlabelled
    share = np.mean([sampler.draw(sampler.epoch[0], rng) for _ in range(1000)])
    assert share == pytest.approx(0.25, abs=0.04)


def test_a_student_has_met_what_its_teacher_has(teacher, sources, tmp_path, caplog):
    first = train(recipe(teacher), tmp_path / "first", data=sources)
    met = set(Bundle.open(first).card.training.training_photos)
    assert {sample.digest for sample in open_dataset(sources).unlabelled} < met
    with pytest.raises(DrjaxError, match="holds another run"):
        train(recipe(first), tmp_path / "first", data=sources)
    config = recipe(first)
    config.data.split.validation = 0.5
    with caplog.at_level(logging.WARNING):
        second = train(config, tmp_path / "second", data=sources)
    assert "The teacher was trained on" in caplog.text
    assert met <= set(Bundle.open(second).card.training.training_photos)


def test_a_teacher_without_photos_to_label_is_refused(teacher, shared_idrid, tmp_path):
    with pytest.raises(DrjaxError, match="no photo for it to label"):
        train(recipe(teacher), tmp_path, data=shared_idrid)
