"""Finds train/test overlap: photos of one patient, and copies of one photo."""

from collections import defaultdict
from collections.abc import Sequence

import cv2
import numpy as np
import scipy.fft
from jaxtyping import Bool, UInt64
from scipy.sparse import coo_array, csgraph

from drjax.data.dataset import Sample
from drjax.data.images import Rgb
from drjax.data.retina import Retina

_SIDE = 64
# Lower frequencies are the lighting, the disc and the fovea, which all eyes share.
_BAND = slice(3, 19)
_BITS = 256
_MOST_DIFFERING = 40


def perceptual_hash(photo: Rgb, retina: Retina | None) -> str:
    """Hashes the middle of the retina, where the vessels tell eyes apart.

    The hash survives resizing, saving again and another border.
    """
    part = photo if retina is None else photo[retina.window]
    rows, columns = (slice(side // 7, side - side // 7) for side in part.shape[:2])
    small = cv2.resize(part[rows, columns], (_SIDE, _SIDE), interpolation=cv2.INTER_AREA)
    waves = scipy.fft.dctn(np.log(small[..., 1] + 8.0))[_BAND, _BAND]
    return np.packbits(waves > 0).tobytes().hex()


def alike(these: Sequence[str], those: Sequence[str]) -> Bool[np.ndarray, "these those"]:
    """Says which pairs of perceptual hashes are of one photo. An empty hash is like no other."""
    ours, theirs = _words(these), _words(those)
    same = np.zeros((len(these), len(those)), bool)
    for row, words in zip(same, ours, strict=True):
        row[:] = np.bitwise_count(words ^ theirs).sum(1) <= _MOST_DIFFERING
    return same & np.outer(ours.any(1), theirs.any(1))


def among(samples: Sequence[Sample], digests: Sequence[str], hashes: Sequence[str]) -> set[int]:
    """Returns the indices of the samples that have one of these digests or perceptual hashes."""
    is_copy = alike([sample.perceptual_hash for sample in samples], hashes).any(1)
    is_same = np.isin([sample.digest for sample in samples], digests)
    return set(np.flatnonzero(is_copy | is_same).tolist())


def copies(samples: Sequence[Sample]) -> list[tuple[int, int]]:
    """Returns the pairs that are one photo, as indices with the earlier first."""
    hashes, pairs = [sample.perceptual_hash for sample in samples], []
    first_seen: dict[str, int] = {}
    for index, row in enumerate(alike(hashes, hashes)):
        row[first_seen.setdefault(samples[index].digest, index)] = True
        pairs += [(earlier, index) for earlier in np.flatnonzero(row[:index]).tolist()]
    return pairs


def group_of(samples: Sequence[Sample]) -> list[int]:
    """Numbers the groups that must not be split, in the order of their first photos."""
    links = np.array([*copies(samples), *_same_patient(samples)], int).reshape(-1, 2)
    graph = coo_array((np.ones(len(links)), links.T), shape=(len(samples),) * 2)
    return csgraph.connected_components(graph, directed=False)[1].tolist()


def groups(samples: Sequence[Sample]) -> list[list[Sample]]:
    members = defaultdict(list)
    for sample, group in zip(samples, group_of(samples), strict=True):
        members[group].append(sample)
    return list(members.values())


def leaks(samples: Sequence[Sample]) -> list[str]:
    """Describes each patient or photo that is in two declared splits or in two sources."""
    problems = []
    for one, other in ((samples[a], samples[b]) for a, b in copies(samples)):
        if one.source != other.source:
            problems.append(
                f"{other.name} and {one.name}, from two --data sources, are the same photo. "
                "Remove one."
            )
        elif one.split != other.split:
            problems.append(f"{_both(one, other)} are the same photo. Remove one.")
    for one, other in ((samples[a], samples[b]) for a, b in _same_patient(samples)):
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


def _same_patient(samples: Sequence[Sample]) -> list[tuple[int, int]]:
    first: dict[str, int] = {}
    known = [(index, sample) for index, sample in enumerate(samples) if sample.patient]
    return [(first.setdefault(r.patient, index), index) for index, r in known]


def _both(one: Sample, other: Sample) -> str:
    return f"{one.name} ({one.split}) and {other.name} ({other.split})"


def _words(hashes: Sequence[str]) -> UInt64[np.ndarray, "hashes words"]:
    text = "".join(each.ljust(_BITS // 4, "0") for each in hashes)
    return np.frombuffer(bytes.fromhex(text), np.uint64).reshape(-1, _BITS // 64)
