import dataclasses

import jax
import numpy as np
import pytest
from scipy import ndimage, special

from drjax.config import ModelConfig
from drjax.data.views import whole_view
from drjax.inference.postprocessing import from_logits
from tests.helpers import card, normal

SIGMOID = card(ModelConfig(head="sigmoid"))


def decide(logits, card=SIGMOID, size=None):
    photo = np.zeros((*(size or logits.shape[1:]), 3), np.uint8)
    return from_logits(np.float32(logits), whole_view(photo, logits.shape[1:]), card)


@pytest.mark.parametrize("head", ["sigmoid", "softmax"])
def test_masks_probabilities_and_lesions_match_jax_and_scipy(head):
    logits = 2 * normal(5 + (head == "softmax"), 12, 17) - 1.5
    result = decide(logits, card(ModelConfig(head=head)), (41, 50))
    native = np.asarray(jax.image.resize(logits, (len(logits), 41, 50), "linear"))
    if head == "sigmoid":
        probabilities, masks = special.expit(native), native > 0
    else:
        probabilities, masks = special.softmax(native, 0)[1:], (native == native.max(0))[1:]
    np.testing.assert_allclose(result.probabilities, probabilities, atol=1e-4)
    np.testing.assert_array_equal(result.masks, masks)
    expected = []
    for mask, plane in zip(masks, probabilities, strict=True):
        labels, _ = ndimage.label(mask, np.ones((3, 3)))
        for label, (rows, columns) in enumerate(ndimage.find_objects(labels), 1):
            region, box = labels == label, (columns.start, rows.start, columns.stop, rows.stop)
            centre = ndimage.center_of_mass(region)[::-1]
            expected.append([*centre, *box, region.sum(), plane[region].mean()])
    found = [[each.x, each.y, *each.box, each.area, each.confidence] for each in result.lesions]
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_unsure_regions_and_second_discs_leave_the_masks_but_not_the_probabilities():
    logits = np.full((5, 1, 9), -9.0)
    logits[[0, 4], 0] = special.logit([0.6, 0.7, 0.1, 0.35, 0.99, 0.1, 0.9, 0.9, 0.9])
    strict = dataclasses.replace(
        SIGMOID,
        thresholds=SIGMOID.thresholds | {"MA": 0.3},
        confidences={"MA": 0.66},
        one_disc=True,
    )
    result = decide(logits, strict)
    assert result.masks[0, 0].tolist() == [0, 0, 0, 1, 1, 0, 1, 1, 1]
    assert result.masks[4, 0].tolist() == [0, 0, 0, 0, 0, 0, 1, 1, 1]
    assert [lesion.name for lesion in result.lesions] == ["MA", "MA", "OD"]
    assert result.probabilities[0, 0, 1] == pytest.approx(0.7)


def drawn(**rows):
    """Logits from a row of digits for each class, where 9 is 0.9."""
    logits = np.full((5, 3, len(next(iter(rows.values())))), -9.0)
    for name, row in rows.items():
        shares = [0.01 if digit == "." else int(digit) / 10 for digit in row]
        logits[SIGMOID.classes.index(name)] = special.logit(shares)
    return logits


@pytest.mark.parametrize(
    ("ma", "he", "expected"),
    [
        ("..999.......", ".7777.......", "..MMM......."),
        ("..777.......", ".9999.......", ".HHHH......."),
        ("..99........", ".7777777777.", ".HHHHHHHHHH."),
        ("9999........", "...7777.....", "MMMMHHH....."),
        ("99..7.......", "........77..", "MM......HH.."),
    ],
)
def test_a_lesion_has_one_class_and_a_speck_none(ma, he, expected):
    tidy = dataclasses.replace(SIGMOID, one_class=True, min_area=4)
    masks = decide(drawn(MA=ma, HE=he), tidy).masks[:, 0]
    assert "".join(".MH?"[index] for index in masks[0] + 2 * masks[1]) == expected


@pytest.mark.parametrize("seed", range(5))
def test_random_maps_leave_no_pixel_with_two_lesions_and_no_speck(seed):
    logits = 2 * normal(5, 20 + seed, 30) - 1
    tidy = dataclasses.replace(SIGMOID, one_class=True, min_area=1)
    result, plain = decide(logits, tidy, (80, 90)), decide(logits, size=(80, 90))
    assert result.masks[:4].sum(0).max() == 1 < plain.masks[:4].sum(0).max()
    assert (result.masks <= plain.masks).all()
    assert min(lesion.area for lesion in result.lesions) >= 80 * 90 / logits[0].size
    assert len(result.lesions) == sum(ndimage.label(m, np.ones((3, 3)))[1] for m in result.masks)
