"""The shipped model, through `drjax.load`."""

from pathlib import Path

import jax
import numpy as np
import pytest
from PIL import Image

import drjax
from drjax import shipped
from drjax.classes import CLASSES
from drjax.data import synthetic
from drjax.data.datasets import find_dataset
from drjax.data.retina import NoRetinaError
from drjax.data.sources import open_dataset
from drjax.errors import DrjaxError
from drjax.metrics import Scorer
from tests.helpers import saved
from tests.trees import diseased_sample

pytestmark = pytest.mark.optimised
SAMPLE = Image.open(shipped.SAMPLE_PHOTO)


@pytest.fixture(scope="module")
def model():
    return drjax.load()


def iou(first, second):
    return (first & second).sum() / (first | second).sum()


def test_the_bundle_is_under_16_mb():
    assert sum(file.stat().st_size for file in shipped.BUNDLE.iterdir()) < 16e6


def test_the_samples_disc_is_found_and_every_form_of_it_gives_the_same(model):
    result, pixels = model(shipped.SAMPLE_PHOTO), np.asarray(SAMPLE)
    rows, columns = np.nonzero(result.masks["OD"])
    # Its brightest blur is in the disc.
    brightest = np.unravel_index(np.asarray(SAMPLE.reduce(17))[..., 1].argmax(), (83, 83))
    assert np.hypot(*(17 * np.array(brightest) - (rows.mean(), columns.mean()))) < 70
    assert result.disc_area == len(rows)
    assert (result.probabilities["OD"][result.masks["OD"]] > 0.1).all()
    for form in (SAMPLE.convert("RGBA"), pixels, pixels / 255, pixels * np.uint16(257)):
        assert model(form).prediction.lesions == result.prediction.lesions


def test_what_is_no_photo_is_refused(model):
    with pytest.raises(NoRetinaError, match="grey-scale"):
        model(SAMPLE.convert("L"))
    with pytest.raises(DrjaxError, match="from 0 to 1, not from 0 to 255"):
        model(np.asarray(SAMPLE, float))
    with pytest.raises(DrjaxError, match=r"gone\.jpg: No such file"):
        model("gone.jpg")


@pytest.mark.slow
def test_a_real_eye_at_half_size_or_with_a_wider_border_gives_the_same_lesions(model, real_idrid):
    dataset = open_dataset(real_idrid)
    image, truth = next(r for r in dataset.samples if r.name == "IDRiD_13.jpg").read()
    masks = model(image).prediction.masks
    assert iou(masks[2], truth[2]) > 0.5
    half = model(Image.fromarray(image).reduce(2)).prediction.masks
    wide = model(np.pad(image, ((300, 0), (0, 700), (0, 0)))).prediction.masks
    for other in (half.repeat(2, 1).repeat(2, 2), wide[:, 300:, :-700]):
        assert iou(other[:4], masks[:4]) > 0.8


def test_the_module_on_a_preprocessed_photo_gives_the_models_own_probabilities():
    model, photo = drjax.load(), diseased_sample(1)
    view, result = model.preprocess(photo), model(photo)
    assert view.image.dtype == np.float32
    logits = jax.jit(model.module.apply)(model.variables, view.image[None])[0]
    probabilities = np.moveaxis(jax.nn.sigmoid(view.restore(logits)), -1, 0)
    np.testing.assert_allclose(probabilities, result.prediction.probabilities, atol=1e-3)
    shares = view.project(np.moveaxis(result.prediction.masks, 0, -1))
    assert iou(shares[..., 4] > 0.5, np.asarray(logits[..., 4] > 0)) > 0.95
    with pytest.raises(ValueError, match="logits of this image"):
        view.restore(logits[None])


def test_map_keeps_the_order_of_paths_and_arrays(tmp_path):
    model = drjax.load(saved(tmp_path / "tiny"))
    photos = [synthetic.draw(seed)[0] for seed in range(9)]
    Image.fromarray(photos[4]).save(tmp_path / "eye.png")
    results = model.map(iter([*photos[:4], tmp_path / "eye.png", *photos[5:]]))
    for photo, result in zip(photos, results, strict=True):
        np.testing.assert_array_equal(result.prediction.masks, model(photo).prediction.masks)
    with pytest.raises(DrjaxError, match="list of photos"):
        model.map("eye.png")
    with pytest.raises(DrjaxError, match="no single network"):
        drjax.load([tmp_path / "tiny"] * 2).preprocess(photos[0])


@pytest.mark.optimised
def test_the_shipped_model_keeps_its_accuracy_on_four_training_photos(real_idrid):
    """This guards the whole way from a file to masks. It says nothing of unseen photos."""
    model, scorer = drjax.load(), Scorer(CLASSES, detailed=False)
    for sample in find_dataset(Path(real_idrid)).samples[2:54:15]:
        image, truth = sample.read()
        found = model(image).prediction
        scorer.add(sample.name, found.probabilities, found.masks, truth)
    scores = scorer.summary()["classes"]
    # Those of 0.4.0.
    expected = {
        "ap": [0.420, 0.794, 0.883, 0.942, 0.998],
        "iou": [0.310, 0.570, 0.649, 0.657, 0.946],
    }
    for key, values in expected.items():
        assert [scores[name][key] for name in CLASSES] == pytest.approx(values, abs=0.005)
