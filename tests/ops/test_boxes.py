import numpy as np
import pytest
from scipy import ndimage

from drjax.ops import boxes as ops


def random_boxes(seed, count):
    rng = np.random.default_rng(seed)
    corners = rng.uniform(-10, 60, (count, 2))
    return np.hstack([corners, corners + rng.uniform(1, 40, (count, 2))]).astype(np.float32)


def test_iou_worked_examples():
    others = np.array([[0, 0, 2, 2], [1, 0, 3, 2], [2, 0, 4, 2], [0, 0, 1, 1], [0, 0, 0, 0]], float)
    overlaps = ops.box_iou(others, others)
    np.testing.assert_allclose(overlaps[0], [1, 1 / 3, 0, 1 / 4, 0], rtol=1e-6)
    np.testing.assert_array_equal(overlaps[-1], 0)


def test_geometry_matches_torchvision():
    torch, torchvision = pytest.importorskip("torch"), pytest.importorskip("torchvision")
    first, second = random_boxes(0, 50), random_boxes(1, 50)
    tensors = torch.from_numpy(first), torch.from_numpy(second)
    coder = torchvision.models.detection._utils.BoxCoder((1, 1, 1, 1))
    offsets = np.random.default_rng(2).normal(0, 3, (50, 4)).astype(np.float32)
    for ours, theirs in [
        (ops.box_iou(first, second), torchvision.ops.box_iou(*tensors)),
        (
            ops.clip_boxes(first, (30, 50)),
            torchvision.ops.clip_boxes_to_image(tensors[0], (30, 50)),
        ),
        (ops.encode_boxes(first, second), coder.encode_single(*tensors)),
        (
            ops.decode_boxes(offsets, first),
            coder.decode_single(torch.from_numpy(offsets), tensors[0]),
        ),
    ]:
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4)


def test_decoding_undoes_encoding():
    boxes, references = random_boxes(3, 50), random_boxes(4, 50)
    decoded = ops.decode_boxes(ops.encode_boxes(boxes, references), references)
    np.testing.assert_allclose(decoded, boxes, atol=1e-4)


def test_regions_join_diagonally_and_keep_to_their_plane():
    planes = np.zeros((3, 6, 8), bool)
    planes[0, [1, 2], [1, 2]] = True
    planes[2, 5, 7] = True
    boxes, labels = ops.region_boxes(planes)
    assert boxes.tolist() == [[1, 1, 3, 3], [7, 5, 8, 6]]
    assert labels.tolist() == [1, 3]


def test_empty_planes_have_no_regions():
    boxes, labels = ops.region_boxes(np.zeros((2, 4, 4), bool))
    assert (boxes.shape, boxes.dtype, labels.shape) == ((0, 4), np.float32, (0,))


def test_regions_of_a_strided_view_match_scipy():
    planes = (np.random.default_rng(5).random((1, 200, 300)) < 0.2)[:, 3:, ::-2]
    regions = ndimage.find_objects(ndimage.label(planes[0], np.ones((3, 3)))[0])
    expected = [[x.start, y.start, x.stop, y.stop] for y, x in regions]
    assert len(expected) > 500
    assert sorted(ops.region_boxes(planes)[0].tolist()) == sorted(expected)


def test_painting_keeps_the_highest_score_over_each_pixel_centre():
    boxes = np.array([[-3, -3, 2, 1], [0.6, 0, 3.4, 9], [0, 0, 4, 2], [-9, 0, -1, 2]])
    planes = ops.paint_boxes(boxes, np.array([0.75, 0.5, 1, 1]), np.array([1, 1, 0, 2]), 2, (2, 4))
    assert planes[0].tolist() == [[0.75, 0.75, 0.5, 0], [0, 0.5, 0.5, 0]]
    assert not planes[1].any()
