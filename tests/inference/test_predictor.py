import json

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import pytest

from drjax.classes import CLASSES
from drjax.config import ModelConfig
from drjax.data import synthetic
from drjax.data.framing import TypicalPhoto
from drjax.errors import DrjaxError
from drjax.inference.bundle import Bundle
from drjax.inference.predictor import Predictor
from drjax.models import FasterRCNN
from drjax.models.faster_rcnn import Detections
from drjax.tasks import build_task
from tests.helpers import card, saved

PHOTO = np.zeros((90, 200, 3), np.uint8)
PHOTO[50:80, 120:180] = 255
BRIGHT = PHOTO[..., 0] > 0


class MarksBrightAsExudate(nn.Module):
    num_classes: int

    def __call__(self, images, train):
        logits = (
            jnp.full((*images.shape[:3], self.num_classes), -9.0).at[..., -3].set(images[..., 0])
        )
        return logits.at[..., 0].set(0) if self.num_classes == 6 else logits


class FindsAThousand(FasterRCNN):
    def __call__(self, images, train=False):
        found = jnp.arange(self.max_detections)[None] < 1000
        boxes = jnp.where(found[..., None], jnp.array([60.0, 25, 90, 40]), 0)
        return Detections(boxes, 0.9 * found, 3 * found, jnp.array([self.max_detections < 1000]))


def predictor(card, crf=None):
    return Predictor(Bundle(card, {}), build_task(card.model, CLASSES), crf)


@pytest.mark.parametrize("head", ["softmax", "sigmoid"])
@pytest.mark.parametrize(("framing", "scale"), [("full", 1), ("resized", 0.1), ("patches", 0.05)])
def test_results_line_up_with_the_photo(head, framing, scale):
    result = predictor(card(ModelConfig(MarksBrightAsExudate, head=head), framing, scale))(PHOTO)
    assert result.probabilities.shape == result.masks.shape == (5, 90, 200)
    assert (result.masks[2] != BRIGHT).sum() <= 4
    assert result.masks.sum() == result.masks[2].sum()
    # The normalised red of white is 2.249, and the other logits are 0 or far below.
    assert result.probabilities[2, 65, 150] == pytest.approx(1 / (1 + np.exp(-2.249)), abs=1e-3)


def test_the_crf_follows_the_recipe_unless_told_otherwise():
    photo = np.full((40, 50, 3), 122, np.uint8)
    photo[20, 20] = 126  # A speck that barely counts, and barely differs in colour.
    with_crf = card(ModelConfig(MarksBrightAsExudate), enabled=True, options={"iterations": 3})
    assert not predictor(with_crf)(photo).masks.any()
    assert predictor(with_crf, crf=False)(photo).masks.sum() == 1


def test_the_detector_gets_more_room_until_nothing_is_cut_off():
    result = predictor(card(ModelConfig(FindsAThousand, {"max_detections": 300}), scale=0.5))(PHOTO)
    assert len(result.boxes.scores) == 1000
    np.testing.assert_array_equal(result.masks[2], BRIGHT)


def test_newer_damaged_and_missing_bundles_are_refused(tmp_path):
    with pytest.raises(DrjaxError, match="neither a bundle nor a finished run"):
        Bundle.open(tmp_path)
    Bundle(card(ModelConfig()), {"params": {"kernel": np.ones(900)}}).save(tmp_path)
    weights, description = tmp_path / "weights.safetensors", tmp_path / "bundle.json"
    weights.write_bytes(weights.read_bytes()[:500])
    with pytest.raises(DrjaxError, match=r"Can't read .*weights\.safetensors"):
        Bundle.open(tmp_path)
    description.write_text(json.dumps(json.loads(description.read_text()) | {"format_version": 99}))
    with pytest.raises(DrjaxError, match="Upgrade drjax"):
        Bundle.open(tmp_path)
    description.write_text("{")
    with pytest.raises(DrjaxError, match=r"bundle\.json is damaged"):
        Bundle.open(tmp_path)


def test_a_photo_unlike_the_training_ones_is_brought_to_their_scale():
    photo = synthetic.draw(0)[0]
    described = card(ModelConfig(MarksBrightAsExudate), "resized", 0.25)
    described.preprocessing.typical = TypicalPhoto((256, 320), 280)
    model = predictor(described)
    assert model.framing.view(photo).size == (256, 512)
    wider = np.pad(photo.repeat(2, 0).repeat(2, 1), ((90, 10), (0, 400), (0, 0)))
    # The frame of 256x512 leaves the retina's height as it is, and stretches its width by 1.6.
    assert model.framing.view(wider).size == pytest.approx((256, 280 * 1.6), abs=4)
    masks = model(wider).masks[:, 90:-10:2, :640:2]
    assert (masks[2] == model(photo).masks[2]).mean() > 0.98


def test_a_frame_too_large_for_memory_is_tiled_and_its_lesions_counted_once(monkeypatch):
    photo = np.zeros((900, 1000, 3), np.uint8)
    photo[300:600, 100:900] = 255
    model = predictor(card(ModelConfig(MarksBrightAsExudate)))
    monkeypatch.setattr("drjax.inference.predictor._CPU_TILE_BYTES", 0.1)
    (lesion,) = model(photo).lesions
    assert lesion.box == (100, 300, 900, 600)
    assert max(model._tile_sizes[900, 1000]) < 600


@pytest.mark.parametrize(
    "change",
    [
        {"preprocessing": {"framing": "full", "scale": 0}},
        {"classes": []},
        {"classes": ["MA", "MA", "EX", "SE", "OD"]},
        {"model": {"network": "FCN", "head": "sigmoid"}},
        {"model": {"network": "Simple", "options": {"width": 8, "depth": 1}, "head": "sigmoid"}},
    ],
)
def test_a_card_that_does_not_describe_its_weights_is_refused_as_damaged(tmp_path, change):
    file = saved(tmp_path) / "bundle.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    with pytest.raises(DrjaxError, match="is damaged"):
        Predictor.open(tmp_path)
