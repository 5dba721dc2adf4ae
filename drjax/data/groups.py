"""Photos that must stay on one side of a split: those of one patient, and copies."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from scipy.sparse import coo_array, csgraph

from drjax.data.builders import Record
from drjax.data.likeness import alike


def copies(records: Sequence[Record]) -> list[tuple[int, int]]:
    """The pairs that are one photo, as indices with the earlier first."""
    likenesses, pairs = [record.likeness for record in records], []
    first_seen: dict[str, int] = {}
    for index, row in enumerate(alike(likenesses, likenesses)):
        row[first_seen.setdefault(records[index].digest, index)] = True
        pairs += [(earlier, index) for earlier in np.flatnonzero(row[:index]).tolist()]
    return pairs


def group_of(records: Sequence[Record]) -> list[int]:
    """A number for each photo. Groups are numbered in the order of their first photos."""
    links = np.array([*copies(records), *_same_patient(records)], int).reshape(-1, 2)
    graph = coo_array((np.ones(len(links)), links.T), shape=(len(records),) * 2)
    return csgraph.connected_components(graph, directed=False)[1].tolist()


def groups(records: Sequence[Record]) -> list[list[Record]]:
    members = defaultdict(list)
    for record, group in zip(records, group_of(records), strict=True):
        members[group].append(record)
    return list(members.values())


def leaks(records: Sequence[Record]) -> list[str]:
    """Where the declared splits, or two sources, part what belongs together."""
    problems = []
    for one, other in ((records[a], records[b]) for a, b in copies(records)):
        if one.source != other.source:
            problems.append(
                f"{other.name} and {one.name}, from two --data sources, are the same photo. "
                "Remove one."
            )
        elif one.split != other.split:
            problems.append(f"{_both(one, other)} are the same photo. Remove one.")
    for one, other in ((records[a], records[b]) for a, b in _same_patient(records)):
        if one.source != other.source:
            problems.append(
                f"{one.name} and {other.name}, from two --data sources, have one patient's name. "
                "List both sets in one manifest, or if they are two people, name them apart."
            )
        elif one.split != other.split:
            problems.append(
                f"{_both(one, other)} are of one patient. Put them in one split, or if their "
                "names mislead, set `patient` in dataset.toml."
            )
    return problems


def _same_patient(records: Sequence[Record]) -> list[tuple[int, int]]:
    first: dict[str, int] = {}
    known = [(index, record) for index, record in enumerate(records) if record.patient]
    return [(first.setdefault(r.patient, index), index) for index, r in known]


def _both(one: Record, other: Record) -> str:
    return f"{one.name} ({one.split}) and {other.name} ({other.split})"
