from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage

from drjax.data.datasets import find_dataset
from drjax.data.framing import Framing
from drjax.data.synthetic import draw
from drjax.data.views import resize_mask


def lost_regions(mask, size):
    """Regions none of whose pixels lands on a marked pixel of the resized mask."""
    labels, count = ndimage.label(mask, np.ones((3, 3)))
    resized, pixels = np.asarray(resize_mask(mask, size)), np.argwhere(mask)
    landed = ((pixels + 0.5) * np.divide(size, mask.shape)).astype(int)
    return count - len(np.unique(labels[mask][resized[tuple(landed.T)]]))


def test_sizes_are_the_papers():
    native = (2848, 4288, 3)
    sizes = [Framing(name).size(native) for name in ("full", "resized", "patches")]
    assert sizes == [(2848, 4288), (1024, 2048), (2048, 4096)]
    assert Framing("full", 0.5).size(native) == (1424, 2144)


@pytest.mark.parametrize("seed", range(3))
def test_specks_survive_a_resize(seed):
    mask, rng = np.zeros((356, 536), bool), np.random.default_rng(seed)
    for row, column in np.ndindex(17, 26):
        top, left = 20 * np.array([row, column]) + rng.integers(6, size=2)
        mask[top : top + 2, left : left + 2] = True
    assert lost_regions(mask, (64, 128)) == 0


@pytest.mark.parametrize("name", ["full", "resized", "retina"])
def test_training_and_inference_see_the_same_pixels(name):
    photo, masks = draw(0)
    framing = Framing(name, 0.2)
    ((frame, _),) = framing.frames(photo, masks)
    np.testing.assert_array_equal(frame, framing.view(photo).image)


def test_a_large_lesion_keeps_its_area():
    rows, columns = np.ogrid[:356, :536]
    disc = np.hypot(rows - 170, columns - 250) < 40
    assert float(resize_mask(disc, (128, 256)).mean()) == pytest.approx(disc.mean(), rel=0.02)


def test_real_microaneurysms_survive_the_papers_resize(real_idrid):
    for photo in find_dataset(Path(real_idrid)).samples[:6]:
        assert lost_regions(photo.read()[1][0], (1024, 2048)) == 0
