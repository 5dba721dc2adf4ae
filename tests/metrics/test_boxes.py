import json

import numpy as np
import pytest

from drjax.metrics.boxes import BoxScorer
from drjax.ops.boxes import paint_boxes

CLASSES = ("MA", "EX", "OD")
SHAPE = (200, 260)
ALL_GRADED = np.ones(3, bool)


def separate_boxes(rng, count):
    cells = rng.permutation(20 * 26)[:count]
    corners = 10 * np.stack([cells % 26, cells // 26], axis=-1)
    return np.hstack([corners, corners + rng.integers(2, 9, (count, 2))]).astype(np.float32)


def planes_of(boxes, labels):
    return paint_boxes(np.array(boxes), np.ones(len(boxes)), np.array(labels), 3, SHAPE) > 0


@pytest.mark.parametrize("count", [300, 500])
def test_hundreds_of_small_right_boxes_score_one(count):
    rng = np.random.default_rng(0)
    boxes, labels = separate_boxes(rng, count), np.full(count, 2)
    scorer = BoxScorer(CLASSES)
    scorer.add(boxes, rng.uniform(0.5, 1, count), labels, planes_of(boxes, labels), ALL_GRADED)
    scores = scorer.summary()["classes"]["EX"]
    assert (scores["ap"], scores["iou"], scores["true_boxes"]) == (1, 1, count)


def test_ap_matches_pycocotools():
    coco = pytest.importorskip("pycocotools.coco")
    cocoeval = pytest.importorskip("pycocotools.cocoeval")

    def records(photo, boxes, labels):
        return [
            {"image_id": photo, "category_id": label, "bbox": [x0, y0, x1 - x0, y1 - y0]}
            for (x0, y0, x1, y1), label in zip(boxes.tolist(), labels.tolist(), strict=True)
        ]

    rng = np.random.default_rng(1)
    scorer, truths, detections = BoxScorer(CLASSES), [], []
    for photo, count in enumerate([400, 0, 7, 60]):
        true_boxes, true_labels = separate_boxes(rng, count), rng.integers(1, 4, count)
        # Duplicates, false boxes, tied scores, and overlaps of exactly a half.
        boxes = np.vstack([true_boxes, true_boxes, separate_boxes(rng, 30)])
        boxes += rng.integers(-2, 2, boxes.shape) / 2
        labels = np.concatenate([true_labels, true_labels, rng.integers(1, 4, 30)])
        scores = rng.random(len(boxes)).round(2)
        scorer.add(boxes, scores, labels, planes_of(true_boxes, true_labels), ALL_GRADED)
        truths += records(photo, true_boxes, true_labels)
        found = zip(records(photo, boxes, labels), scores, strict=True)
        detections += [record | {"score": score} for record, score in found]

    truth = coco.COCO()
    truth.dataset = {
        "info": {},
        "images": [{"id": photo} for photo in range(4)],
        "categories": [{"id": label} for label in (1, 2, 3)],
        "annotations": [
            record | {"id": number, "iscrowd": 0, "area": 1}
            for number, record in enumerate(truths, start=1)
        ],
    }
    truth.createIndex()
    oracle = cocoeval.COCOeval(truth, truth.loadRes(detections), "bbox")
    oracle.params.iouThrs, oracle.params.maxDets = np.array([0.5]), [10_000]
    oracle.params.areaRng = oracle.params.areaRng[:1]
    oracle.evaluate()
    oracle.accumulate()
    ours = [scores["ap"] for scores in scorer.summary()["classes"].values()]
    np.testing.assert_allclose(ours, oracle.eval["precision"][0, :, :, 0, 0].mean(0), atol=1e-9)


def test_areas_pool_over_photos_and_false_boxes_on_a_healthy_one_count():
    scorer = BoxScorer(CLASSES)
    boxes, labels = np.array([[0.0, 0, 10, 6], [50, 50, 90, 90]]), np.array([1, 1])
    scorer.add(boxes, np.array([0.8, 0.4]), labels, planes_of([[0, 0, 10, 10]], [1]), ALL_GRADED)
    scorer.add(boxes, np.array([0.9, 0.1]), labels, np.zeros((3, *SHAPE), bool), ALL_GRADED)
    assert scorer.summary()["classes"]["MA"] == {
        "ap": 0.5,
        "iou": 60 / 160,
        "true_boxes": 1,
        "predicted_boxes": 2,
        "photos": 2,
    }


def test_ungraded_and_absent_classes_are_undefined_and_missed_ones_zero():
    scorer = BoxScorer(CLASSES)
    boxes, labels = np.array([[0.0, 0, 9, 9], [20, 20, 60, 60]]), np.array([1, 3])
    graded = np.array([False, True, True])
    scorer.add(boxes, np.ones(2), np.array([1, 0]), planes_of(boxes, labels), graded)
    summary = json.loads(json.dumps(scorer.summary(), allow_nan=False))
    assert [scores["ap"] for scores in summary["classes"].values()] == [None, None, 0]
    assert summary["lesion_mean"] == {"ap": None, "iou": None}
    assert summary["mean_iou"] == 0
