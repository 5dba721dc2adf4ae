import numpy as np
import pytest

from drjax.config import DataConfig, ModelConfig
from drjax.data.pipeline import Sampler, batches
from drjax.data.sources import open_dataset
from drjax.errors import DrjaxError
from drjax.tasks import build_task


@pytest.fixture(scope="module")
def dataset(shared_idrid):
    return open_dataset(shared_idrid)


def stream(dataset, examples, *, crop=16, share=0.5, size=2, seed=0):
    sampler = Sampler(dataset.samples[:6], DataConfig(crop=crop, lesion_share=share))
    collate = build_task(ModelConfig(), dataset.classes).collate
    drawn = list(batches(sampler, collate, size=size, seed=seed, examples=examples))
    return {key: np.concatenate([batch[key] for batch in drawn]) for key in drawn[0]}


def test_the_stream_resumes_exactly_with_any_batch_size(dataset):
    whole = stream(dataset, slice(0, 20))["image"]
    np.testing.assert_array_equal(stream(dataset, slice(8, 20), size=3)["image"], whole[8:])
    assert not np.array_equal(stream(dataset, slice(0, 20), seed=1)["image"], whole)


def test_each_epoch_has_every_frame_once_in_a_new_order(dataset):
    sums = stream(dataset, slice(0, 12), crop=None)["image"].sum((1, 2, 3)).tolist()
    expected = sorted(sample.read_image().sum() for sample in dataset.samples[:6])
    assert sorted(sums[:6]) == sorted(sums[6:]) == expected
    assert sums[:6] != sums[6:]


def test_lesion_crops_hold_a_marked_pixel_and_each_class_gets_its_turn(dataset):
    holds = stream(dataset, slice(0, 200), share=1)["masks"].any((2, 3))
    assert holds.any(1).all()
    assert holds.mean(0).min() > 0.12


def test_a_crop_and_its_masks_come_from_the_same_place(dataset):
    batch = stream(dataset, slice(0, 60), share=1)
    green = batch["image"][..., 1]
    assert green[batch["masks"][:, 2]].mean() > 2.5 * green[batch["masks"][:, 1]].mean()


def test_corrected_class_weights_give_each_class_its_share_of_whole_frames(dataset):
    sampler = Sampler(dataset.samples[:6], DataConfig(crop=16, lesion_share=0.5))
    masks = stream(dataset, slice(0, 1500), size=100, seed=1)["masks"]
    drawn = np.array([(~masks.any(1)).mean(), *masks.mean((0, 2, 3))])
    in_frames = sampler.pixel_counts().sum(0) / (6 * 120 * 170)
    assert (drawn / in_frames).max() > 3
    np.testing.assert_allclose(drawn / sampler.oversampling(), in_frames, rtol=0.2)


def test_a_crop_larger_than_the_frame_is_refused(dataset):
    with pytest.raises(DrjaxError, match=r"170x120 frame.*config\.data\.crop"):
        Sampler(dataset.samples, DataConfig(crop=121))
