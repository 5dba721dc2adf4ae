from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from drjax.models.faster_rcnn import FasterRCNN, fit_anchors, network
from drjax.models.faster_rcnn.anchors import anchor_grid, anchor_stride
from drjax.models.faster_rcnn.heads import Predictions
from drjax.models.faster_rcnn.selection import select_detections, select_proposals
from drjax.models.faster_rcnn.targets import annotated_truth, match_anchors, sample_regions
from drjax.ops.boxes import box_iou, decode_boxes

ALL_GRADED = np.ones(5, bool)
DISC = [300.0, 20, 400, 120]


def crowded_photo():
    """500 exudates, 12 pixels apart, and one optic disc."""
    corners = 12 * np.stack(np.divmod(np.arange(500), 25), axis=-1) + 2
    boxes = np.vstack([np.hstack([corners, corners + 5]), DISC]).astype(np.float32)
    return boxes, np.array([3] * 500 + [5])


def test_anchors_cover_a_rare_large_class_in_any_order():
    rng = np.random.default_rng(0)
    sizes = np.vstack([rng.lognormal(2, 0.6, (3000, 2)), [[250, 270]], [[900, 900]]])
    boxes, labels = np.hstack([np.zeros_like(sizes), sizes]), np.array([3] * 3000 + [5, 0])
    anchors = fit_anchors(boxes, labels, 4)
    assert len(anchors) == 4
    assert anchors[-1] == (250, 270)
    assert anchors == fit_anchors(boxes[::-1], labels[::-1], 4)


def test_anchors_never_repeat_and_need_boxes():
    assert fit_anchors(*crowded_photo(), 9) == ((5, 5), (100, 100))
    with pytest.raises(ValueError, match="0 boxes"):
        fit_anchors(np.zeros((3, 4)), np.zeros(3, int), 9)


def test_every_one_of_500_lesions_gets_an_anchor_that_points_at_it():
    boxes, labels = crowded_photo()
    boxes[0] = [3, 3, 4, 4]
    anchors = anchor_grid([(5, 5), (90, 90)], (80, 110), 4)
    targets = jax.jit(match_anchors)(anchors, annotated_truth(boxes, labels, ALL_GRADED))
    positive = np.asarray(targets.labels > 0)
    overlaps = np.asarray(box_iou(decode_boxes(targets.offsets, anchors)[positive], boxes))
    assert overlaps.max(0).min() > 0.999
    np.testing.assert_array_equal(targets.labels[positive], labels[overlaps.argmax(1)])


def test_small_and_large_lesions_get_a_like_number_of_positives():
    sizes = network.IDRID_ANCHOR_SIZES
    anchors = jnp.concatenate(
        [
            anchor_grid([size], (160 // anchor_stride(size),) * 2, anchor_stride(size))
            for size in sizes
        ]
    )
    corners = np.random.default_rng(0).uniform(50, 66, (40, 1, 2))
    sides = np.repeat([5, 20], 20)[:, None, None]

    def positives(boxes):
        truth = annotated_truth(boxes, jnp.ones(1, int), jnp.ones(1, bool))
        return match_anchors(anchors, truth).labels.sum()

    counts = jax.jit(jax.vmap(positives))(np.concatenate([corners, corners + sides], axis=-1))
    assert 0.5 < counts[:20].mean() / counts[20:].mean() < 2


def test_near_misses_are_not_trained():
    anchors = np.array([[0.0, 0, 100, height] for height in (100, 60, 42, 20)])
    targets = match_anchors(anchors, annotated_truth(anchors[:1], np.array([2]), ALL_GRADED))
    assert targets.labels.tolist() == [2, 2, 0, 0]
    assert targets.counted.tolist() == [True, True, False, True]


def test_sampling_balances_positives_with_negatives_and_the_disc_with_exudates():
    truth = annotated_truth(*crowded_photo(), ALL_GRADED)
    background = np.tile(np.float32([500, 500, 510, 510]), (40, 1))
    sample = partial(
        sample_regions, proposals=background, filled=np.ones(40, bool), truth=truth, count=32
    )
    _, targets = jax.jit(jax.vmap(sample))(jax.random.split(jax.random.key(0), 8))
    assert targets.counted.all()
    assert ((targets.labels > 0).sum(1) == 16).all()
    assert (targets.labels == 5).any(1).all()


@partial(jax.jit, static_argnames=["capacity", "copies"])
def detect_crowded_photo(capacity, copies):
    """Selection alone, when every exudate outscores the disc and is proposed `copies` times."""
    boxes, labels = crowded_photo()
    logits = np.where(labels[:, None] == np.arange(1, 6), np.where(labels == 5, 0, 4)[:, None], -9)
    anchors = jnp.tile(boxes, (copies, 1))
    predictions = Predictions(jnp.tile(np.float32(logits), (copies, 1)), jnp.zeros_like(anchors))
    proposals = select_proposals(predictions, anchors=anchors, shape=(320, 420), capacity=capacity)
    agreeing = Predictions(jax.scipy.special.logit(proposals.objectness), 0 * proposals.boxes)
    return select_detections(proposals, agreeing, shape=(320, 420), min_score=0.05, nms_iou=0.3)


def test_500_lesions_all_come_out_when_there_is_room():
    detections = detect_crowded_photo(capacity=501, copies=3)
    assert not detections.saturated
    assert sorted(detections.boxes.tolist()) == sorted(crowded_photo()[0].tolist())


@pytest.mark.parametrize(("capacity", "copies"), [(500, 1), (64, 3), (501, 8)])
def test_a_cut_is_reported_and_spares_the_disc(capacity, copies):
    detections = detect_crowded_photo(capacity, copies)
    assert detections.saturated
    assert detections.boxes[detections.labels == 5].tolist() == [DISC]


def test_resnet_50_traces_at_any_size_in_bfloat16():
    model = FasterRCNN(dtype=jnp.bfloat16, max_detections=300)
    images, key = jnp.zeros((2, 75, 131, 3)), jax.random.key(0)
    variables = jax.eval_shape(model.init, key, images)
    assert {"backbone", "layer4"} <= variables["params"].keys()
    detections = jax.eval_shape(model.apply, variables, images)
    assert [field.shape for field in detections] == [(2, 300, 4), (2, 300), (2, 300), (2,)]
    assert detections.boxes.dtype == detections.scores.dtype == jnp.float32

    no_boxes = jnp.zeros((2, 0, 4)), jnp.zeros((2, 0), int), jnp.ones((2, 5), bool)
    apply = partial(model.apply, method="losses", rngs={"sampling": key})
    losses = jax.eval_shape(apply, variables, images, *no_boxes)
    assert [(loss.shape, loss.dtype) for loss in losses.values()] == [((), jnp.float32)] * 4


class TestTinyDetector:
    model = FasterRCNN(
        num_classes=4,
        anchor_sizes=((6, 6), (26, 26)),
        depth=18,
        frozen_stages=3,
        roi_size=2,
        sampled_regions=16,
        max_detections=24,
    )
    boxes = np.float32([[[5, 6, 10, 12], [41, 9, 48, 15], [20, 18, 48, 42], [0, 0, 0, 0]]])
    labels = np.array([[1, 2, 3, 0]])
    graded = np.ones((1, 3), bool)

    @pytest.fixture(scope="class")
    @classmethod
    def images(cls):
        images = np.random.default_rng(0).normal(0, 0.1, (1, 45, 55, 3)).astype(np.float32)
        for channel, (x0, y0, x1, y1) in enumerate(cls.boxes[0, :3].astype(int)):
            images[0, y0:y1, x0:x1, channel] += 2
        return images

    @pytest.fixture(scope="class")
    @classmethod
    def variables(cls, images):
        return jax.jit(cls.model.init)(jax.random.key(0, impl="rbg"), images)

    @pytest.fixture(scope="class")
    @classmethod
    def heads(cls, variables):
        """Only these are trained here, which keeps the tests quick."""
        names = ("pyramid", "proposal_head", "box_predictor")
        return {name: variables["params"][name] for name in names}

    @pytest.fixture(scope="class")
    @classmethod
    def gradient(cls, variables, images):
        def total(heads, variables, step, *truth):
            losses = cls.model.apply(
                with_heads(variables, heads),
                images,
                *truth,
                method="losses",
                rngs={"sampling": jax.random.key(step)},
            )
            return sum(losses.values()), losses

        compiled = jax.jit(jax.grad(total, has_aux=True))
        return lambda heads, step, *truth: compiled(heads, variables, step, *truth)

    def test_a_crop_without_boxes_trains_only_the_scores(self, gradient, heads):
        grads, losses = gradient(heads, 0, self.boxes * np.nan, self.labels * 0, self.graded)
        assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves((grads, losses)))
        assert losses["proposal_offsets"] == losses["box_offsets"] == 0
        assert min(losses["proposal_scores"], losses["box_scores"]) > 0

    def test_an_ungraded_class_gets_no_gradient(self, gradient, heads):
        grads, _ = gradient(heads, 0, self.boxes, self.labels, np.array([[True, False, True]]))
        for layer in (grads["proposal_head"]["scores4"], grads["box_predictor"]["scores"]):
            assert (layer["bias"] != 0).tolist() == [True, False, True]

    def test_overfitting_recovers_the_boxes(self, gradient, heads, variables, images, monkeypatch):
        optimiser = optax.adam(optax.cosine_decay_schedule(1e-3, 80))

        @jax.jit
        def update(heads, state, grads):
            updates, state = optimiser.update(grads, state)
            return optax.apply_updates(heads, updates), state

        state = optimiser.init(heads)
        for step in range(80):
            grads, _ = gradient(heads, step, self.boxes, self.labels, self.graded)
            heads, state = update(heads, state, grads)

        # Several chunks, the last one partly filled, as on a whole photo.
        monkeypatch.setattr(network, "_REGIONS_PER_CHUNK", 7)
        detections = jax.jit(self.model.apply)(with_heads(variables, heads), images)
        confident = detections.scores > 0.5
        boxes, labels = detections.boxes[confident], detections.labels[confident]
        assert sorted(labels.tolist()) == [1, 2, 3]
        assert box_iou(boxes[labels.argsort()], self.boxes[0, :3]).diagonal().min() > 0.7
        assert not detections.saturated.any()


def with_heads(variables, heads):
    return {**variables, "params": {**variables["params"], **heads}}
