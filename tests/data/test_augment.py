import jax
import numpy as np
import pytest
from scipy import ndimage

from drjax.config import AugmentConfig
from drjax.data.augment import Warp, augment
from drjax.ops.boxes import region_boxes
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
    image, warp = augment(jax.random.key(seed), np.dstack([MASK * 200] * 3), config)
    mask = np.asarray(warp.move(MASK))
    assert not np.array_equal(mask, MASK)
    assert ((image[..., 0] > 100) != mask).sum() <= 8 * slack
    box = warp.move_boxes(region_boxes(MASK[None])[0], MASK.shape)
    np.testing.assert_allclose(box, region_boxes(mask[None])[0], atol=slack + 1e-4)
