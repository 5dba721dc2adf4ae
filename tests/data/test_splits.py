import pytest

from drjax.config import SplitConfig
from drjax.data.dataset import Sample
from drjax.data.splits import select
from drjax.errors import DrjaxError

# As in IDRiD, about half hold soft exudates, and those are bunched together.
SAMPLES = [
    Sample(
        f"{n:02}",
        "train" if n < 54 else "test",
        checksum="",
        annotated=(True,) * 5,
        read_image=None,
        read_masks=None,
        source="idrid",
        pixels=(1, n % 9, 1, 28 <= n < 54, 1),
        digest=f"digest {n}",
    )
    for n in range(81)
]


def names(split, **config):
    return {sample.name for sample in select(SAMPLES, split, SplitConfig(**config))}


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(("scheme", "sizes"), [("official", [46, 8, 27]), ("paper", [47, 8, 26])])
def test_splits_are_disjoint_and_complete(scheme, sizes, seed):
    parts = [names(split, scheme=scheme, seed=seed) for split in ("train", "validation", "test")]
    assert [len(part) for part in parts] == sizes
    assert set.union(*parts) == names("all")


@pytest.mark.parametrize("seed", range(5))
def test_validation_comes_from_training_with_its_share_of_soft_exudates(seed):
    validation = select(SAMPLES, "validation", SplitConfig(seed=seed))
    assert {sample.split for sample in validation} == {"train"}
    assert sum(sample.pixels[3] for sample in validation) == 4


def test_the_seed_decides_the_papers_split():
    assert names("test", scheme="paper") == names("test", scheme="paper")
    assert names("test", scheme="paper") != names("test", scheme="paper", seed=1)


def test_test_photos_do_not_change_the_official_validation_photos():
    config = SplitConfig()
    assert select(SAMPLES[:54], "validation", config) == select(SAMPLES, "validation", config)
    with pytest.raises(DrjaxError, match="no test photos"):
        select(SAMPLES[:54], "test", config)
    with pytest.raises(DrjaxError, match="needs both folders"):
        select(SAMPLES[:54], "train", SplitConfig(scheme="paper"))


def test_validation_can_be_turned_off():
    assert len(names("train", validation=0)) == 54
