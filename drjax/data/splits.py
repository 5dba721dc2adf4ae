"""Divides photos into training, validation and test."""

from collections.abc import Sequence

import numpy as np

from drjax.config import SplitConfig
from drjax.data.builders import Record
from drjax.errors import DrjaxError, unknown

SPLITS = ("train", "validation", "test", "all")
_PAPER_TRAINING_SHARE = 55 / 81


def select(records: Sequence[Record], split: str, config: SplitConfig) -> list[Record]:
    """The photos of one of `SPLITS`, by name. Only "validation" may come back empty."""
    if split not in SPLITS:
        raise unknown("split", split, SPLITS)
    rng = np.random.default_rng(config.seed)
    pool = [record for record in records if record.split == "train"]
    if config.scheme == "paper":
        if len(pool) in (0, len(records)):
            raise DrjaxError(
                "The paper's split is drawn from all photos, so it needs both folders."
            )
        count = round(_PAPER_TRAINING_SHARE * len(records))
        pool = [records[index] for index in rng.permutation(len(records))[:count]]
    validation = _stratified_sample(pool, config.validation, rng)
    chosen = {
        "train": [record for record in pool if record not in validation],
        "validation": validation,
        "test": [record for record in records if record not in pool],
        "all": list(records),
    }[split]
    if not chosen and split != "validation":
        raise DrjaxError(
            f"The data set has no {split} photos. Check that both that split's photo folder and "
            "its mask folder are there."
        )
    return sorted(chosen, key=lambda record: record.name)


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
