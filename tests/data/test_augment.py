import jax
import numpy as np
import pytest
from scipy import ndimage

from drjax.config import AugmentConfig
from drjax.data.augment import Warp, augment
from drjax.data.retina import FLAT_COLOUR
from drjax.ops.boxes import region_boxes
from drjax.ops.resize import average_pool
from tests.helpers import assert_close, normal

MASK = np.zeros((48, 64), bool)
MASK[14:24, 22:38] = True


def test_nothing_changes_by_default():
    image = normal(8, 9, 3)
    np.testing.assert_array_equal(augment(jax.random.key(0), image, AugmentConfig())[0], image)


def test_a_rotation_matches_scipy():
    angle, plane = np.deg2rad(20), normal(31, 40)
    matrix = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    expected = ndimage.rotate(plane, 20, reshape=False, order=1, mode="grid-constant")
    assert_close(Warp(None, matrix, np.zeros(2)).move(plane, smooth=True), expected, 1e-4)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("rotation", "slack"), [(0, 0), (30, 1.5)])
def test_image_mask_and_box_move_together(seed, rotation, slack):
    config = AugmentConfig(flips=True, rotation=rotation, translation=0.1, colour=0.1)
    image, warp, _ = augment(jax.random.key(seed), np.dstack([MASK * 200] * 3), config)
    mask = np.asarray(warp.move(MASK))
    assert not np.array_equal(mask, MASK)
    assert ((image[..., 0] > 100) != mask).sum() <= 8 * slack
    box = warp.move_boxes(region_boxes(MASK[None])[0], MASK.shape)
    np.testing.assert_allclose(box, region_boxes(mask[None])[0], atol=slack + 1e-4)


@pytest.mark.parametrize("seed", range(4))
def test_with_zoom_and_a_margin_the_surroundings_stay_concentric(seed):
    mask = np.zeros((128, 128), bool)
    mask[48:64, 56:80] = True
    pixels = np.dstack([mask * 200.0] * 3)
    config = AugmentConfig(flips=True, rotation=180, translation=0.05, zoom=0.2)
    image, warp, coarse = augment(
        jax.random.key(seed), pixels, config, 32, average_pool(pixels[None], 4)[0]
    )
    moved = np.asarray(warp.move(mask))
    assert moved.sum() == pytest.approx(mask.sum() * float(warp.zoom) ** 2, rel=0.03)
    assert ((image[..., 0] > 100) != moved).sum() <= 8
    assert np.abs(coarse[8:-8, 8:-8] - average_pool(image[None], 4)[0]).mean() < 4
    box = warp.move_boxes(region_boxes(mask[None])[0], moved.shape)
    np.testing.assert_allclose(box, region_boxes(moved[None])[0], atol=1.5)


def test_contrast_and_blur_leave_a_flat_field_alone_and_noise_has_its_stated_limit():
    flat, keys = np.full((40, 40, 3), FLAT_COLOUR), jax.random.split(jax.random.key(0), 64)

    def draws(image, **settings):
        return jax.vmap(lambda key: augment(key, image, AugmentConfig(**settings)).image)(keys)

    assert np.abs(draws(flat, contrast=0.4, blur=1.5) - flat).max() < 0.5
    assert 5 < (draws(flat, noise=6) - flat).std((1, 2, 3)).max() < 6.2
    spot = flat + 50 * (np.arange(1600) == 820).reshape(40, 40, 1)
    peaks = (draws(spot, blur=1.5) - flat)[:, 20, 20, 0]
    assert peaks.min() < 10
    assert peaks.max() > 80
