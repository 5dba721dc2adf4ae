"""Several sources in one run, and folders of lesion-free photos."""

import shutil

import numpy as np
import pytest

from drjax.config import DataConfig, LesionFreeConfig, SplitConfig
from drjax.data.cache import framed
from drjax.data.framing import Framing
from drjax.data.pipeline import Sampler
from drjax.data.retina import FLAT_COLOUR
from drjax.data.sources import open_dataset
from drjax.data.splits import select
from drjax.errors import DrjaxError
from drjax.training.photos import RunPhotos
from tests.trees import PHOTOS, TRAIN, drawing, save, tiny_config, write_healthy

ENABLED = DataConfig(lesion_free=LesionFreeConfig(enabled=True))


@pytest.fixture(scope="module")
def mixed(shared_idrid, shared_healthy):
    return open_dataset([shared_healthy, shared_idrid], ENABLED)


def test_each_source_keeps_its_split_and_its_graded_classes(mixed, shared_idrid, shared_healthy):
    assert mixed.name == "idrid+lesion_free"
    assert mixed.samples == open_dataset([shared_idrid, shared_healthy], ENABLED).samples
    alone = select(open_dataset(shared_idrid).samples, "validation", SplitConfig())
    first, *healthy = select(mixed.samples, "validation", SplitConfig())
    assert [first] == alone
    assert [(r.healthy, r.annotated, any(r.pixels)) for r in healthy] == [
        (True, (True, True, True, True, False), False)
    ] * 2
    assert not any(sample.healthy for sample in select(mixed.samples, "test", SplitConfig()))


def test_a_plain_folder_is_lesion_free_only_if_declared(shared_healthy):
    with pytest.raises(DrjaxError, match=r"lesion_free\.enabled=true"):
        open_dataset(shared_healthy)


def test_only_the_named_photos_are_taken_from_a_larger_set(tmp_path):
    write_healthy(tmp_path / "set/photos/training")
    named = DataConfig(
        lesion_free=LesionFreeConfig(enabled=True, photos=("healthy_1", "healthy_4"))
    )
    for source in (tmp_path / "set", shutil.make_archive(tmp_path / "z", "zip", tmp_path / "set")):
        names = [sample.name for sample in open_dataset(source, named).samples]
        assert names == ["healthy_1.png", "healthy_4.png"]
    (tmp_path / "set/photos/training/healthy_4.png").unlink()
    with pytest.raises(DrjaxError, match=r"lacks 1 of the recipe's 2 .* healthy_4"):
        open_dataset(tmp_path / "set", named)


def test_a_copy_is_left_out_and_a_set_given_twice_is_refused(shared_idrid, tmp_path):
    shutil.copy(shared_idrid / PHOTOS / TRAIN / "IDRiD_02.jpg", tmp_path / "copy.jpg")
    assert not any(each.healthy for each in open_dataset([shared_idrid, tmp_path], ENABLED).samples)
    with pytest.raises(DrjaxError, match="Give it once"):
        open_dataset([shared_idrid, shared_idrid.parent])


def test_lesion_free_crops_have_their_share_and_follow_the_mistakes(mixed):
    config = DataConfig(crop=16, lesion_free=LesionFreeConfig(share=0.3, mistake_share=1))
    sampler, rng = Sampler(mixed.samples, config), np.random.default_rng(0)
    index = sampler.healthy[2]
    place = sampler.store.read(index)[0][45:76, 75:106]
    drawn = [sampler.draw(0, rng, np.array([[index, 60, 90]])) for _ in range(400)]
    healthy = [example["image"] for example in drawn if not example["annotated"][4]]
    assert len(healthy) == pytest.approx(120, abs=25)
    windows = np.lib.stride_tricks.sliding_window_view(place, (16, 16, 3))
    assert all((windows == image).all((-3, -2, -1)).any() for image in healthy)


def test_the_retina_framing_keeps_soft_masks_and_blank_margins(mixed):
    frames = framed(mixed, Framing("retina", 0.08))
    shares = frames[1].read()[1].sum((1, 2)) / mixed.samples[1].read()[1].sum((1, 2))
    np.testing.assert_allclose(shares, shares[4], rtol=0.1)
    sampler = Sampler(frames, DataConfig(framing="retina", crop=64, margin=64))
    image, masks, _ = sampler.draw(0, np.random.default_rng(0)).values()
    assert image.shape[:2] == masks.shape[1:] == (192, 192)
    assert tuple(image[0, 0]) == FLAT_COLOUR
    assert len(np.unique(masks)) > 2


def test_a_second_cameras_photos_train_at_the_scale_at_which_they_are_predicted(
    shared_idrid, tmp_path
):
    for number in (21, 22):
        image, planes = drawing(number)
        save(image.repeat(2, 0).repeat(2, 1), tmp_path / f"train/images/{number}.png")
        save(planes[1].repeat(2, 0).repeat(2, 1), tmp_path / f"train/masks/{number}_HE.png")
    photos = RunPhotos(tiny_config(), open_dataset([shared_idrid, tmp_path]))
    for photo, frame in zip(photos.training, framed_in_order(photos), strict=True):
        seen = photos.framing.view(photo.read_image()).image
        assert frame.size == (120, 170)
        assert frame.read_image().sum() == pytest.approx(seen.sum(), rel=0.02)


def framed_in_order(photos):
    by_name = {frame.name: frame for frame in photos.sampler.frames}
    return [by_name[photo.name] for photo in photos.training]
