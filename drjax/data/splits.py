"""Divides photos into training, validation and test. Patients and copies stay together."""

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from drjax._io.files import fingerprint
from drjax.config import SplitConfig
from drjax.data.dataset import UNSPLIT, Sample
from drjax.data.overlap import group_of, groups
from drjax.errors import DrjaxError, unknown

SPLITS = ("train", "validation", "test", "all")
_PAPER_TRAINING_SHARE = 55 / 81

Groups = list[list[Sample]]


def select(samples: Sequence[Sample], split: str, config: SplitConfig) -> list[Sample]:
    """Returns one of `SPLITS`, sorted by source and name. Only "validation" may be empty."""
    if split not in SPLITS:
        raise unknown("split", split, SPLITS)
    chosen = divide(samples, config)[split]
    if not chosen and split == "test" and all(sample.healthy for sample in samples):
        raise DrjaxError("Lesion-free photos have no test split. Add --split=all.")
    if not chosen and split != "validation":
        raise DrjaxError(
            f"The data set has no {split} photos. Check that both that split's photo folder and "
            "its mask folder are there. `evaluate --split=all` scores every photo."
        )
    return chosen


def divide(samples: Sequence[Sample], config: SplitConfig) -> dict[str, list[Sample]]:
    """Splits each source on its own, so that adding one moves only the patients that it shares."""
    if config.fold is not None and config.fold >= (config.folds or 0):
        raise DrjaxError("data.split.fold counts from 0, and must be under data.split.folds.")
    sides: dict[int, str] = {}
    for _, of_source in itertools.groupby(samples, lambda sample: sample.source):
        for split, members in _divide(groups(list(of_source)), config).items():
            sides |= {id(sample): split for group in members for sample in group}
    for group in groups(samples):
        sides |= dict.fromkeys(map(id, group), _side(group, [sides[id(s)] for s in group], config))
    ordered = in_order(samples)
    return {split: [s for s in ordered if split in ("all", sides[id(s)])] for split in SPLITS}


def apart_from(photos: Sequence[Sample], held_out: Sequence[Sample]) -> list[Sample]:
    """Returns the training photos that share no patient with a held-out or a test photo."""
    every = [*held_out, *photos]
    numbers = group_of(every)
    pairs = list(zip(numbers[len(held_out) :], photos, strict=True))
    barred = {*numbers[: len(held_out)], *(n for n, photo in pairs if photo.split == "test")}
    return [photo for number, photo in pairs if number not in barred]


def in_order(samples: Sequence[Sample]) -> list[Sample]:
    """Sorts each source's photos by name."""
    sources = itertools.groupby(samples, lambda sample: sample.source)
    return [s for _, own in sources for s in sorted(own, key=lambda sample: sample.name)]


def split_fingerprint(splits: Mapping[str, Sequence[Sample]]) -> str:
    """Returns the key by which a run knows its training and validation photos."""
    return fingerprint(sample.checksum for sample in (*splits["train"], *splits["validation"]))


def recorded_split(
    samples: Sequence[Sample], training: Sequence[str], validation: Sequence[str]
) -> dict[str, list[Sample]]:
    """Returns the split that a model's card records. Its test photos are all the others.

    Args:
        training, validation: digests, in order. Those of a model that it started from follow, and
            are told by where the order ends.
    """
    ordered, places = in_order(samples), defaultdict(list)
    for place, sample in enumerate(ordered):
        places[sample.digest].append(place)

    def listed(digests: Sequence[str]) -> list[Sample]:
        taken = [-1]
        for digest in filter(places.get, digests):
            if places[digest][-1] <= taken[-1]:
                break
            taken.append(next(place for place in places[digest] if place > taken[-1]))
        return [ordered[place] for place in taken[1:]]

    splits = {"train": listed(training), "validation": listed(validation), "all": ordered}
    met = {id(sample) for sample in splits["train"] + splits["validation"]}
    return splits | {"test": [sample for sample in ordered if id(sample) not in met]}


def _side(group: Sequence[Sample], sides: Sequence[str], config: SplitConfig) -> str:
    """Places a patient whom several sources hold. Being a test patient in any of them decides."""
    if "test" in sides:
        return "test"
    is_declared = not config.folds and any(sample.split == "validation" for sample in group)
    return "validation" if is_declared else sides[0]


def _divide(every: Groups, config: SplitConfig) -> dict[str, Groups]:
    rng, first = np.random.default_rng(config.seed), every[0][0]
    pool = [group for group in every if group[0].split != "test"]
    if first.split == UNSPLIT:
        pool = _without_drawn_test(every, config)
    elif config.scheme == "paper" and not first.healthy:
        if len(pool) in (0, len(every)):
            raise DrjaxError(
                "The paper's split is drawn from all photos, so it needs both folders."
            )
        count = round(_PAPER_TRAINING_SHARE * len(every))
        pool = [every[index] for index in rng.permutation(len(every))[:count]]
    validation = [group for group in pool if group[0].split == "validation"]
    if config.folds:
        if len(pool) < config.folds:
            raise DrjaxError(
                f"{config.folds} folds need as many patients, and there are {len(pool)}. "
                "Lower --config.data.split.folds."
            )
        validation = _stratified(pool, rng)[config.fold or 0 :: config.folds]
    elif not validation:
        share = config.lesion_free_validation if first.healthy else config.validation
        count = min(max(round(share * len(pool)), share > 0), len(pool) - 1)
        order = _stratified(pool, rng) if count > 0 else []
        validation = [order[int((pick + 0.5) * len(pool) / count)] for pick in range(count)]
    train, test = _without(pool, validation), _without(every, pool)
    return {"train": train, "validation": validation, "test": test}


def _without(these: Groups, those: Groups) -> Groups:
    taken = set(map(id, those))
    return [group for group in these if id(group) not in taken]


def _without_drawn_test(every: Groups, config: SplitConfig) -> Groups:
    """Draws test patients by name alone, so new photos and corrected masks move few of them."""
    count = min(max(round(config.test * len(every)), config.test > 0), len(every) - 1)

    def lot(group: list[Sample]) -> str:
        return fingerprint([str(config.seed), group[0].patient or group[0].name])

    return _without(every, sorted(every, key=lot)[:count])


def _stratified(pool: Groups, rng: np.random.Generator) -> Groups:
    """Orders the groups by the classes they hold, rarest first.

    Evenly spaced picks then give each side its share of the photos with soft exudates.
    """
    holds = np.array([np.sum([sample.pixels for sample in group], 0) for group in pool]) > 0
    commonest_first = np.argsort(-holds.sum(axis=0), kind="stable")
    return [pool[i] for i in np.lexsort([rng.random(len(pool)), *holds.T[commonest_first]])]
