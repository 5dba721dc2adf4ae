import flax.linen as nn
import jax
import numpy as np
import pytest
from scipy.special import expit, softmax

from drjax.classes import CLASSES
from drjax.evaluation import make_eval_step
from drjax.metrics import Scorer
from tests.helpers import normal

MASKS = normal(4, 30, 40, 5) > 1.5
NOISE = normal(4, 30, 40, 6)
VALID = normal(4, 30, 40) > -1


class Given(nn.Module):
    """Returns the logits that its variables hold for the batch."""

    def __call__(self, images, train=False):
        return self.variables["given"]["logits"]


@pytest.mark.parametrize("head", ["softmax", "sigmoid"])
def test_counts_of_batches_add_up_to_the_scores_of_their_photos(head):
    if head == "softmax":
        logits = NOISE + 3 * np.concatenate([~MASKS.any(-1, keepdims=True), MASKS], -1)
        probabilities = softmax(logits, -1)[..., 1:]
        masks = logits.argmax(-1)[..., None] == np.arange(1, 6)
    else:
        logits = NOISE[..., 1:] + 3 * MASKS - 2
        probabilities, masks = expit(logits), expit(logits) > 0.4
    step = jax.jit(make_eval_step(Given(), thresholds=0.4))
    total = sum(
        step(
            {"given": {"logits": logits[part]}},
            {"image": NOISE[part, ..., :3], "masks": MASKS[part], "valid": VALID[part]},
        )
        for part in (slice(0, 2), slice(2, 4))
    )
    assert (total.confusion.dtype, total.confusion.sum()) == (np.int64, VALID.sum())

    scores = total.scores()
    for index, name in enumerate(CLASSES):
        ours, true = masks[VALID][:, index], MASKS[VALID][:, index]
        assert scores["classes"][name]["iou"] == (ours & true).sum() / (ours | true).sum()
    scorer = Scorer(CLASSES, detailed=False)
    for *arrays, valid in zip(probabilities, masks, MASKS, VALID, strict=True):
        scorer.add("", *(np.moveaxis(each, -1, 0) for each in arrays), valid=valid)
    summary = scorer.summary()
    assert scores["lesion_mean"] | {"bf": None} == pytest.approx(summary["lesion_mean"], abs=1e-4)
    assert total.confusion.tolist() == summary["paper"]["confusion"]


def test_a_label_map_and_an_unannotated_class():
    label = NOISE[..., :3].argmax(-1)
    variables, batch = (
        {"given": {"logits": NOISE[..., 3:]}},
        {"image": NOISE[..., :3], "label": label},
    )
    counts = make_eval_step(Given())(variables, batch)
    pairs = 3 * label + NOISE[..., 3:].argmax(-1)
    np.testing.assert_array_equal(counts.confusion.ravel(), np.bincount(pairs.ravel()))
    valid = np.array([True, True, False]).reshape(1, 1, 1, 3)
    scores = make_eval_step(Given())(variables, batch | {"valid": valid}).scores(["a", "b"])
    assert scores["classes"]["a"] == counts.scores()["classes"]["class 1"]
    assert scores["classes"]["b"]["iou"] is None


def test_a_label_out_of_range_is_ignored_and_a_modules_own_head_is_heeded():
    class GivenSigmoids(Given):
        head: str = "sigmoid"

    labels = np.where(VALID, MASKS.argmax(-1), 255)
    step, variables = make_eval_step(GivenSigmoids()), {"given": {"logits": NOISE[..., :4]}}
    confusion = step(variables, {"image": NOISE[..., :3], "label": labels}).confusion
    np.testing.assert_array_equal(confusion.sum(1), np.bincount(labels[VALID]))
    with pytest.raises(ValueError, match="`label` is"):
        step(variables, {"image": NOISE[..., :3], "label": labels[:, 1:]})
