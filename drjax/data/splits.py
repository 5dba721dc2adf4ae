"""Divides photos into training, validation and test."""

import itertools
from collections.abc import Sequence

import numpy as np

from drjax.config import SplitConfig
from drjax.data.builders import Record
from drjax.errors import DrjaxError, unknown

SPLITS = ("train", "validation", "test", "all")
_PAPER_TRAINING_SHARE = 55 / 81


def select(records: Sequence[Record], split: str, config: SplitConfig) -> list[Record]:
    """The photos of one of `SPLITS`, by source and name. Only "validation" may come back empty.

    Each source is divided on its own, so adding one moves no photo of another.
    """
    if split not in SPLITS:
        raise unknown("split", split, SPLITS)
    chosen = []
    for _, of_source in itertools.groupby(records, lambda record: record.source):
        chosen += sorted(_divide(list(of_source), config)[split], key=lambda record: record.name)
    if not chosen and split == "test" and all(record.lesion_free for record in records):
        raise DrjaxError("Lesion-free photos have no test split. Add --split=all.")
    if not chosen and split != "validation":
        raise DrjaxError(
            f"The data set has no {split} photos. Check that both that split's photo folder and "
            "its mask folder are there."
        )
    return chosen


def _divide(records: list[Record], config: SplitConfig) -> dict[str, list[Record]]:
    rng, lesion_free = np.random.default_rng(config.seed), records[0].lesion_free
    pool = [record for record in records if record.split == "train"]
    if config.scheme == "paper" and not lesion_free:
        if len(pool) in (0, len(records)):
            raise DrjaxError(
                "The paper's split is drawn from all photos, so it needs both folders."
            )
        count = round(_PAPER_TRAINING_SHARE * len(records))
        pool = [records[index] for index in rng.permutation(len(records))[:count]]
    share = config.lesion_free_validation if lesion_free else config.validation
    validation = _stratified_sample(pool, share, rng)
    return {
        "train": [record for record in pool if record not in validation],
        "validation": validation,
        "test": [record for record in records if record not in pool],
        "all": records,
    }


def _stratified_sample(pool: list[Record], share: float, rng: np.random.Generator) -> list[Record]:
    """Evenly spaced picks from the photos ordered by the classes they hold, rarest first.

    So each side gets its share of the photos with soft exudates.
    """
    count = min(max(round(share * len(pool)), share > 0), len(pool) - 1)
    if count <= 0:
        return []
    holds = np.array([record.pixels for record in pool]) > 0
    commonest_first = np.argsort(-holds.sum(axis=0), kind="stable")
    order = np.lexsort([rng.random(len(pool)), *holds.T[commonest_first]])
    return [pool[order[int((pick + 0.5) * len(pool) / count)]] for pick in range(count)]
