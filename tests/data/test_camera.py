import io

import jax
import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from drjax.config import AugmentConfig
from drjax.data import camera
from drjax.data.camera import Camera
from drjax.data.retina import FLAT_COLOUR, flatten_light
from drjax.ops.blur import gaussian_blur
from tests.helpers import normal
from tests.trees import drawing

FLAT = np.tile(np.float32(FLAT_COLOUR), (64, 64, 1))
KEYS = jax.random.split(jax.random.key(0), 24)


def taken(frame, by_channel=0.0, spacing=1, **settings):
    def take(key):
        return Camera(key, AugmentConfig(**settings), by_channel).take(frame, spacing)

    return np.asarray(jax.jit(jax.vmap(take))(KEYS))


@pytest.mark.parametrize("by_channel", [0, 0.75])
def test_an_example_that_is_not_chosen_stays_as_it_is(by_channel):
    frame = FLAT + 10 * normal(64, 64, 3)
    is_same = np.abs(taken(frame, by_channel, camera=0.5) - frame).max((1, 2, 3)) < 1e-3
    assert 6 <= is_same.sum() <= 18


def test_another_camera_keeps_a_dark_spot_dark_and_the_light_even():
    frame = FLAT.copy()
    frame[24:40, 24:40] -= 25
    shots = taken(frame, camera=1) - FLAT
    assert np.abs(shots[:, :12].mean((1, 2))).max() < 3
    depths = -shots[:, 28:36, 28:36, 1].mean((1, 2))
    assert 8 < depths.min() < 22 < 28 < depths.max() < 50


def test_dust_dims_red_more_than_blood_would():
    dimming = (FLAT - taken(FLAT, by_channel=1, dust=1)).clip(0).sum((1, 2))
    red, blue = dimming[:, 0] / dimming[:, 1], dimming[:, 2] / dimming[:, 1]
    assert 0.39 < red.min() < red.max() < 1.01 < blue.min()


def test_the_surroundings_show_the_crops_reflection():
    fine, coarse = taken(FLAT, reflections=1), taken(FLAT[:32, :32], spacing=4, reflections=1)
    assert fine.max() > FLAT.max() + 10
    pooled = fine.reshape(-1, 16, 4, 16, 4, 3).mean((2, 4))
    assert np.abs(pooled - coarse[:, 8:24, 8:24]).mean((1, 2, 3)).max() < 0.3


def test_compression_loses_what_jpeg_does():
    photo = drawing(1)[0][20:84, 40:104]
    tables = [
        [4 + round(4 * slope * (u + v)) for u in range(8) for v in range(8)] for slope in (0.5, 1.5)
    ]
    Image.fromarray(photo).save(file := io.BytesIO(), "JPEG", qtables=tables, subsampling=0)
    theirs = np.asarray(Image.open(file), np.float32)
    ours = camera._compressed(np.float32(photo), 4.0)
    assert np.abs(ours - theirs).mean() < 0.5 * np.abs(photo - theirs).mean()


def test_the_blur_matches_scipy():
    image = normal(20, 17, 2)
    expected = ndimage.gaussian_filter(image, 1.5, mode="nearest", radius=6, axes=(0, 1))
    np.testing.assert_allclose(gaussian_blur(image, 1.5, reach=6), expected, atol=1e-5)


def test_light_divided_by_channel_undoes_a_white_balance():
    photo, inside = drawing(1)[0][20:100, 30:140], np.ones((80, 110), bool)
    tinted = np.uint8(np.round(photo * np.array([0.6, 1, 1.4]).clip(0, 255 / photo.max((0, 1)))))

    def change(by_channel):
        one, other = (flatten_light(each, inside, 30, by_channel) for each in (photo, tinted))
        return np.abs(np.float32(one) - other).mean()

    assert change(1) < 0.8 < 1.5 < change(0)
