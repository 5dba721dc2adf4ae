"""The shipped model, through `drjax.load`."""

import numpy as np
import pytest
from PIL import Image

import drjax
from drjax import shipped
from drjax.data.retina import NoRetinaError
from drjax.data.sources import open_dataset
from drjax.errors import DrjaxError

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
    with pytest.raises(DrjaxError, match="floats up to 1"):
        model(np.asarray(SAMPLE, float))
    with pytest.raises(DrjaxError, match=r"gone\.jpg: No such file"):
        model("gone.jpg")


@pytest.mark.slow
def test_a_real_eye_at_half_size_or_with_a_wider_border_gives_the_same_lesions(model, real_idrid):
    dataset = open_dataset(real_idrid)
    frame = dataset.read(next(r for r in dataset.records if r.name == "IDRiD_13.jpg"))
    masks = model(frame.image).prediction.masks
    assert iou(masks[2], frame.planes()[2]) > 0.5
    half = model(Image.fromarray(frame.image).reduce(2)).prediction.masks
    wide = model(np.pad(frame.image, ((300, 0), (0, 700), (0, 0)))).prediction.masks
    for other in (half.repeat(2, 1).repeat(2, 2), wide[:, 300:, :-700]):
        assert iou(other[:4], masks[:4]) > 0.8
