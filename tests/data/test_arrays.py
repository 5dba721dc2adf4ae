"""Photos that a program holds in memory, in each form that `train` and `evaluate` take."""

import grain
import numpy as np
import pytest

from drjax.config import SplitConfig
from drjax.data.datasets import from_arrays
from drjax.data.sources import open_dataset
from drjax.data.splits import divide
from drjax.errors import DrjaxError
from drjax.evaluation import evaluate
from drjax.training import train
from tests.training.test_train import losses_of, own_recipe
from tests.trees import drawing, write_own

IMAGES = np.stack([drawing(number)[0] for number in range(1, 7)])
MASKS = np.stack([np.moveaxis(drawing(number)[1], 0, -1) for number in range(1, 7)])
LABELS = MASKS @ np.arange(1, 6)
EXAMPLES = [{"image": image, "masks": masks} for image, masks in zip(IMAGES, MASKS, strict=True)]


@pytest.mark.parametrize(
    "source",
    [
        EXAMPLES,
        grain.MapDataset.source(EXAMPLES),
        {"image": IMAGES, "label": LABELS},
        {"image": IMAGES / 255, "masks": MASKS.astype(np.uint8) * 255},
        (IMAGES, MASKS),
        (list(IMAGES), list(LABELS)),
        {"train": EXAMPLES},
    ],
    ids=range(7),
)
def test_every_form_gives_the_same_samples(source):
    samples = open_dataset(source).samples
    assert samples == open_dataset(EXAMPLES).samples
    image, masks = samples[3].read()
    np.testing.assert_array_equal(image, IMAGES[3])
    np.testing.assert_array_equal(masks, drawing(4)[1])


def test_arrays_train_and_score_as_their_files_do(tmp_path):
    folder = write_own(tmp_path / "set/train", range(1, 7)).parent
    for name, data in (("arrays", (IMAGES, MASKS)), ("files", folder)):
        train(own_recipe(), tmp_path / name, data=data)
    assert losses_of(tmp_path / "arrays") == losses_of(tmp_path / "files")
    options = {"model": tmp_path / "files", "config": own_recipe()}
    ours, theirs = evaluate(EXAMPLES, **options), evaluate(folder, split="all", **options)
    assert (ours["photos"], len(ours["trained_on"])) == (6, 5)
    assert ours["classes"] == theirs["classes"]


def test_classes_patients_and_unannotated_classes_are_kept():
    columns = {"patient": list("aabbcc"), "annotated": [(True, False)] + [(True, True)] * 5}
    source = {"image": IMAGES, "masks": MASKS[..., [2, 1]], **columns}
    dataset = open_dataset(from_arrays(source, classes=["drusen", "HE"]))
    assert dataset.classes == ("HE", "drusen")
    first = dataset.samples[0]
    assert (first.annotated, first.pixels) == ((False, True), (0, MASKS[0, ..., 2].sum()))
    one, other = divide(dataset.samples, SplitConfig())["validation"]
    assert one.patient == other.patient


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ([], "holds no photo"),
        (iter(EXAMPLES), "no random access"),
        (IMAGES, "Example 0 .* no `image`"),
        ({"image": IMAGES}, "neither `masks` nor `label`"),
        ({"image": IMAGES, "masks": MASKS[:5]}, "differ in length"),
        ((IMAGES, MASKS[..., :3]), r"masks are \(120, 170, 3\).*classes="),
        ((IMAGES, LABELS + 1), "whole numbers from 0 to 5"),
        ((IMAGES / 50 - 2, MASKS), "from 0 to 1"),
        ({"train": EXAMPLES, "test": EXAMPLES[:1]}, "the same photo"),
    ],
    ids=range(9),
)
def test_a_slip_is_named(source, message):
    with pytest.raises(DrjaxError, match=message):
        open_dataset(source)
