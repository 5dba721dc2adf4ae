import numpy as np
import pytest
from scipy import ndimage

from drjax.inference.sliding_window import over_flips, sliding_window, tile_size


def blurred(image):
    return ndimage.uniform_filter(np.float32(image), (9, 9, 1), mode="constant").transpose(2, 0, 1)


@pytest.mark.parametrize("seed", range(5))
def test_tiles_fit_and_leave_no_seams_or_gaps(seed):
    rng = np.random.default_rng(seed)
    image = rng.integers(256, size=(*rng.integers(600, 1100, 2), 3), dtype=np.uint8)
    tile, seen = tile_size(image.shape[:2], 360_000), []
    result = sliding_window(lambda part: seen.append(part.shape[:2]) or blurred(part), image, tile)
    assert set(seen) == {tile}
    assert np.prod(tile) <= 360_000
    np.testing.assert_allclose(result, blurred(image), atol=0.05)


@pytest.mark.parametrize("size", [(1, 1), (100, 3000), (960, 1152)])
def test_what_fits_is_one_tile(size):
    assert tile_size(size, 2e6) == size


def test_flips_are_undone_before_the_mean():
    image = np.random.default_rng(0).random((5, 7, 3))
    ramp = np.arange(7.0) + np.arange(5.0)[:, None]
    result = over_flips(lambda x: x.transpose(2, 0, 1) + ramp, image)
    np.testing.assert_allclose(result, image.transpose(2, 0, 1) + ramp.mean())
