from functools import partial

import jax
import numpy as np
import pytest

from drjax.ops.boxes import nms


def kept(boxes, scores, **options):
    indices, filled = nms(np.asarray(boxes, np.float32), np.asarray(scores, np.float32), **options)
    return np.asarray(indices)[np.asarray(filled)].tolist()


@pytest.mark.parametrize("threshold", [0.0, 0.3, 0.7])
def test_matches_torchvision(threshold):
    torch, torchvision = pytest.importorskip("torch"), pytest.importorskip("torchvision")
    rng = np.random.default_rng(0)
    corners = rng.uniform(0, 100, (700, 2))
    boxes = np.hstack([corners, corners + rng.uniform(2, 30, (700, 2))]).astype(np.float32)
    scores, labels = rng.normal(size=700).astype(np.float32), rng.integers(0, 3, 700)
    tensors = [torch.from_numpy(array) for array in (boxes, scores, labels)]
    ours = partial(kept, boxes, scores, iou_threshold=threshold, capacity=700)
    assert ours() == torchvision.ops.nms(*tensors[:2], threshold).tolist()
    assert ours(labels=labels) == torchvision.ops.batched_nms(*tensors, threshold).tolist()


def test_a_suppressed_box_suppresses_nothing():
    chain = [[0, 0, 4, 1], [2, 0, 6, 1], [4, 0, 8, 1]]
    assert kept(chain, [3, 2, 1], iou_threshold=0.3, capacity=5) == [0, 2]


def test_padding_is_never_kept_and_an_empty_box_only_once():
    boxes = [[0, 0, 0, 0], [0, 0, 1, 1]]
    assert kept(boxes, [1, -np.inf], iou_threshold=0.5, capacity=3) == [0]
    assert kept(np.zeros((0, 4)), [], iou_threshold=0.5, capacity=3) == []


def test_each_image_of_a_batch_keeps_its_best_up_to_the_capacity():
    boxes = np.arange(4.0)[:, None] * 2 + np.array([0, 0, 1, 1])
    scores = np.array([[1, 2, 3, 4], [-np.inf, 5, -np.inf, -np.inf]])
    run = jax.jit(jax.vmap(partial(nms, boxes, iou_threshold=0.5, capacity=2)))
    indices, filled = run(scores)
    assert filled.tolist() == [[True, True], [True, False]]
    assert indices[filled].tolist() == [3, 2, 1]
