"""Finds train/test overlap: photos of one patient, and copies of one photo."""

import functools
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence

import cv2
import numpy as np
import scipy.fft
from jaxtyping import Int
from scipy.sparse import coo_array, csgraph

from drjax.data.dataset import UNSPLIT, Sample
from drjax.data.images import Rgb
from drjax.data.retina import Retina

_SIDE = 64
# Lower frequencies are the lighting, the disc and the fovea, which all eyes share.
_BAND = slice(3, 19)
_BITS = 256
_MOST_DIFFERING = 40
# Hashes that differ in 40 bits agree on 18 chosen ones 4% of the time, so 256 such tries miss
# them once in 50,000 pairs, and closer ones almost never.
_TRIES, _BITS_A_TRY, _NEIGHBOURS = 256, 18, 32

Pairs = list[tuple[int, int]]


def perceptual_hash(photo: Rgb, retina: Retina | None) -> str:
    """Hashes the middle of the retina, where the vessels tell eyes apart.

    The hash survives resizing, saving again and another border.
    """
    part = photo if retina is None else photo[retina.window]
    rows, columns = (slice(side // 7, side - side // 7) for side in part.shape[:2])
    small = cv2.resize(part[rows, columns], (_SIDE, _SIDE), interpolation=cv2.INTER_AREA)
    waves = scipy.fft.dctn(np.log(small[..., 1] + 8.0))[_BAND, _BAND]
    return np.packbits(waves > 0).tobytes().hex()


@functools.lru_cache(4)
def photo_numbers(hashes: tuple[str, ...]) -> Int[np.ndarray, " hashes"]:
    """Gives one number to the perceptual hashes of each photo. An empty hash is like no other.

    It takes near linear time, by comparing only hashes that agree on a random choice of bits.
    """
    text = "".join(each.ljust(_BITS // 4, "0") for each in hashes)
    words = np.frombuffer(bytes.fromhex(text), np.uint64).reshape(-1, _BITS // 64)
    known, numbers = np.flatnonzero(words.any(1)), np.arange(len(hashes))
    rng = np.random.default_rng(0)
    mixers = rng.integers(2**63, size=words.shape[1], dtype=np.uint64) * 2 + 1
    for _ in range(_TRIES if len(known) > 1 else 0):
        chosen = np.packbits(rng.permutation(_BITS) < _BITS_A_TRY).view(np.uint64)
        part = words[known] & chosen
        keys = ((part ^ (part >> 32)) * mixers).sum(1)
        order = np.argsort(keys)
        keys, members = keys[order], known[order]
        for gap in range(1, _NEIGHBOURS):
            if not (places := np.flatnonzero(keys[gap:] == keys[:-gap])).size:
                break
            one, other = members[places], members[places + gap]
            is_alike = np.bitwise_count(words[one] ^ words[other]).sum(1) <= _MOST_DIFFERING
            if (is_new := is_alike & (numbers[one] != numbers[other])).any():
                links = np.stack([numbers[one], numbers[other]], 1)[is_new]
                numbers = _components(len(hashes), links)[numbers]
    return numbers


def among(samples: Sequence[Sample], digests: Sequence[str], hashes: Sequence[str]) -> set[int]:
    """Returns the indices of the samples that have one of these digests or perceptual hashes."""
    numbers = photo_numbers((*(sample.perceptual_hash for sample in samples), *hashes))
    is_copy = np.isin(numbers[: len(samples)], numbers[len(samples) :])
    is_same = np.isin([sample.digest for sample in samples], digests)
    return set(np.flatnonzero(is_copy | is_same).tolist())


def copies(samples: Sequence[Sample]) -> Pairs:
    """Pairs each copy of a photo with that photo's first appearance, as indices."""
    numbers = photo_numbers(tuple(sample.perceptual_hash for sample in samples)).tolist()
    pairs = {*_with_first(numbers), *_with_first([sample.digest or None for sample in samples])}
    return sorted(pairs, key=lambda pair: pair[::-1])


def same_patient(samples: Sequence[Sample]) -> Pairs:
    """Pairs each photo of a known patient with that patient's first, as indices."""
    return _with_first([_without_spelling(sample.patient) or None for sample in samples])


def _without_spelling(patient: str) -> str:
    """Undoes what macOS does to accents, and what spreadsheets do to 0017: 17, or 17.0."""
    number = re.fullmatch(r"0*(\d+)(\.0+)?", patient)
    return number[1] if number else unicodedata.normalize("NFC", patient)


def group_of(samples: Sequence[Sample]) -> list[int]:
    """Numbers the groups that must not be split, in the order of their first photos."""
    links = np.array([*copies(samples), *same_patient(samples)], int).reshape(-1, 2)
    return _components(len(samples), links).tolist()


def groups(samples: Sequence[Sample]) -> list[list[Sample]]:
    members = defaultdict(list)
    for sample, group in zip(samples, group_of(samples), strict=True):
        members[group].append(sample)
    return list(members.values())


def repeats(samples: Sequence[Sample]) -> dict[int, int]:
    """Maps each photo without masks that should be left out to the one that it repeats, by index.

    A photo with masks stays, or else a test photo. Copies within one split of a source all stay.
    """
    links = np.array(copies(samples), int).reshape(-1, 2)
    members = defaultdict(list)
    for index, photo in enumerate(_components(len(samples), links).tolist()):
        members[photo].append(index)

    def precedence(index: int) -> tuple[bool, bool]:
        return samples[index].has_masks, samples[index].split == "test"

    def place(index: int) -> tuple[str, str]:
        return samples[index].source, samples[index].split

    repeated: dict[int, int] = {}
    for indices in members.values():
        kept = max(indices, key=precedence)
        repeated |= {
            i: kept for i in indices if not samples[i].has_masks and place(i) != place(kept)
        }
    return repeated


def leaks(samples: Sequence[Sample]) -> list[str]:
    """Describes each photo that is in two sources, and each patient in two declared splits."""
    problems = []
    for one, other in ((samples[a], samples[b]) for a, b in copies(samples)):
        if one.source != other.source:
            problems.append(
                f"{other.name} and {one.name}, from two --data sources, are the same photo. "
                "Remove one."
            )
        elif one.split != other.split:
            problems.append(f"{_both(one, other)} are the same photo. Remove one.")
    declared = [sample for sample in samples if sample.split != UNSPLIT and sample.has_masks]
    for one, other in ((declared[a], declared[b]) for a, b in same_patient(declared)):
        if one.split != other.split:
            problems.append(
                f"{_both(one, other)} are of one patient, {one.patient!r}. Put them in one split, "
                "or if their names mislead, set `patient` in dataset.toml."
            )
    return problems


def _with_first(keys: Sequence[object]) -> Pairs:
    first: dict[object, int] = {}
    pairs = ((first.setdefault(key, at), at) for at, key in enumerate(keys) if key is not None)
    return [(earlier, later) for earlier, later in pairs if earlier != later]


def _components(count: int, links: Int[np.ndarray, "links 2"]) -> Int[np.ndarray, " count"]:
    graph = coo_array((np.ones(len(links)), links.T), shape=(count, count))
    return csgraph.connected_components(graph, directed=False)[1]


def _both(one: Sample, other: Sample) -> str:
    return f"{one.name} ({one.split}) and {other.name} ({other.split})"
