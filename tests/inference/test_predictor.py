import json

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import pytest

from drjax.classes import CLASSES
from drjax.config import CrfConfig, ModelConfig, SplitConfig
from drjax.errors import DrjaxError
from drjax.inference.bundle import Bundle, Card, Preprocessing, Provenance
from drjax.inference.predictor import Predictor
from drjax.models import FasterRCNN
from drjax.models.faster_rcnn import Detections
from drjax.tasks import build_task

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


def card(model, framing="full", scale=1.0, **crf):
    provenance = Provenance("synthetic", "", SplitConfig(), [], [])
    thresholds = dict.fromkeys(CLASSES, 0.5)
    return Card(
        model, CLASSES, Preprocessing(framing, scale), thresholds, CrfConfig(**crf), provenance
    )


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
