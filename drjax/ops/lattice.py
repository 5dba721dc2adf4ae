"""Gaussian filtering over position and colour in linear time, on a permutohedral lattice.

Adams, Baek and Davis (2010), "Fast high-dimensional filtering using the permutohedral lattice".
Each pixel is spread over the six corners of the simplex around it, the corners are blurred along
the lattice's six directions, and the pixel reads its corners back.

We work in the lattice's own basis. There its points are the integer vectors, its directions are
the five axes and the main diagonal, and a simplex is the walk from `floor(point)` that takes one
step along each axis, largest fractional part first.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int32, UInt8, UInt32

from drjax.ops import hash_set
from drjax.ops.hash_set import take

Masks = Float[Array, "height channels width"]
Filter = Callable[[Masks], Masks]

_FEATURES = 5  # x, y, red, green, blue
_CORNERS = _FEATURES + 1
_SMALLEST_CAPACITY = 1 << 15
# In a set that is half free, so long a search is all but impossible: it means the set is filling.
_PROBES_BEFORE_GROWING = 32


class _Geometry(NamedTuple):
    """Where a pixel lies on the lattice, and the key of each lattice point."""

    basis: Float[np.ndarray, "axes features"]
    origin_key: UInt32[np.ndarray, " words"]
    key_steps: UInt32[np.ndarray, "axes words"]


class _Lattice(NamedTuple):
    """The lattice points that an image touches, numbered from 1. Point 0 stands for all others."""

    corners: Int32[Array, "strips corners pixels"]
    weights: Float[Array, "strips corners pixels"]
    neighbours: Int32[Array, "directions 2 points"]


def with_bilateral_filter(
    image: UInt8[Array, "height width 3"],
    position_sigma: float,
    colour_sigma: float,
    compute: Callable[[Filter], Masks],
) -> Masks:
    """Returns `compute(filter)`, where `filter` applies the image's bilateral kernel.

    The kernel K is a Gaussian in position and colour, normalised to D^-1/2 K D^-1/2 by its row
    sums D.

    Shapes are static, yet a photo touches far fewer lattice points than it has pixels and noise
    touches up to six a pixel. So `compute` is traced for a few capacities, the last of which holds
    any image, and only the smallest that suffices is run.
    """
    height, width, _ = image.shape
    geometry = _geometry(height, width, position_sigma, colour_sigma)

    def attempt(capacity: int, *larger: int) -> Masks:
        table, slots, weights, fits = _enclose_pixels(image, geometry, capacity, bool(larger))

        def run() -> Masks:
            lattice = _normalise(_connect(table, slots, weights, geometry, capacity))
            return compute(functools.partial(_filter, lattice))

        return lax.cond(fits, run, lambda: attempt(*larger)) if larger else run()

    return attempt(*_capacities(height * width))


def _capacities(pixels: int) -> list[int]:
    worthwhile = {max(capacity, _SMALLEST_CAPACITY) for capacity in (pixels // 8, pixels)}
    most = _CORNERS * pixels
    return [*sorted(capacity for capacity in worthwhile if capacity < most), most]


def _strip_rows(height: int, width: int) -> int:
    """Rows to handle at once: a CPU wants them to fit its cache, an accelerator wants few calls."""
    pixels = 1 << 12 if jax.default_backend() == "cpu" else 1 << 21
    return max(rows for rows in range(1, max(pixels // width, 1) + 1) if height % rows == 0)


def _geometry(height: int, width: int, position_sigma: float, colour_sigma: float) -> _Geometry:
    # Orthonormal columns that span the plane of six-vectors with zero sum, as in the paper.
    order = np.arange(1, _CORNERS)
    plane = np.triu(np.ones((_CORNERS, _FEATURES))) - np.eye(_CORNERS, _FEATURES, -1) * order
    plane /= np.sqrt(order * (order + 1))
    # At this scale spreading, blurring and reading back add up to a variance of one sigma squared.
    plane *= math.sqrt(2 / 3) / np.array([position_sigma] * 2 + [colour_sigma] * 3)
    basis = plane[:-1] - plane[-1]

    # A key's digits are differences of successive coordinates: each depends on two features only,
    # so they span a small range and usually share one word.
    to_digits = np.eye(_FEATURES, dtype=np.int64) - np.eye(_FEATURES, k=1, dtype=np.int64)
    reach = to_digits @ basis * [width - 1, height - 1, 255, 255, 255]
    margin = 2  # one step from a pixel to its corners, one more to their neighbours
    lowest = np.floor(reach.clip(max=0).sum(axis=1)).astype(np.int64) - margin
    highest = np.ceil(reach.clip(min=0).sum(axis=1)).astype(np.int64) + margin
    places = _place_values((highest - lowest + 1).tolist())
    # Negative steps wrap around, and so does their sum with a key.
    return _Geometry(
        basis=basis.astype(np.float32),
        origin_key=(places @ -lowest).astype(np.uint32),
        key_steps=(places @ to_digits).T.astype(np.uint32),
    )


def _place_values(radices: list[int]) -> np.ndarray:
    """Returns the matrix, words by digits, that packs mixed-radix digits into fewest words."""
    words = [[0] * len(radices)]
    place = 1
    for digit, radix in enumerate(radices):
        if place * radix > int(hash_set.VACANT):
            words.append([0] * len(radices))
            place = 1
        words[-1][digit] = place
        place *= radix
    return np.array(words, np.int64)


def _simplices(
    features: Float[Array, "features pixels"], geometry: _Geometry
) -> tuple[UInt32[Array, "words corners pixels"], Float[Array, "corners pixels"]]:
    """Returns the keys of the corners around each pixel, and their barycentric weights."""
    points = jnp.matmul(geometry.basis, features, precision="highest")
    floors = jnp.floor(points)
    fractions = points - floors
    # Counting comparisons is far quicker than sorting five values. Ties go to the earlier axis.
    axes = jnp.arange(_FEATURES)[:, None]
    beaten = (
        jnp.where(rival < axes, fraction >= fractions, fraction > fractions).astype(jnp.float32)
        for rival, fraction in enumerate(fractions)
    )
    ranks = sum(beaten, start=jnp.zeros_like(fractions))
    corner = jnp.arange(_CORNERS, dtype=jnp.float32)[:, None]
    first_keys = jnp.matmul(geometry.key_steps.T, floors.astype(jnp.int32).astype(jnp.uint32))
    keys = (first_keys + geometry.origin_key[:, None])[:, None]
    weights = (corner == 0).astype(jnp.float32)
    for fraction, rank, step in zip(fractions, ranks, geometry.key_steps, strict=True):
        keys += jnp.where(rank < corner, step[:, None, None], 0)
        weights += jnp.where(corner == rank + 1, fraction, jnp.where(corner == rank, -fraction, 0))
    return keys, weights


def _enclose_pixels(
    image: UInt8[Array, "height width 3"], geometry: _Geometry, capacity: int, may_give_up: bool
) -> tuple[
    hash_set.Table,
    Int32[Array, "strips corners pixels"],
    Float[Array, "strips corners pixels"],
    Bool[Array, ""],
]:
    """Returns the set of all corners, each pixel's slots and weights, and whether they fit."""
    height, width, _ = image.shape
    rows = _strip_rows(height, width)
    table = hash_set.empty(len(geometry.origin_key), capacity)
    max_probes = _PROBES_BEFORE_GROWING if may_give_up else len(table[0])
    y, x = jnp.indices((rows, width), jnp.float32).reshape(2, -1)
    Pair = tuple[Array, Array]
    State = tuple[hash_set.Table, Array]

    def enclose_strip(state: State, strip: Pair) -> tuple[State, Pair]:
        (table, fits), (top, colours) = state, strip
        features = jnp.stack([x, y + top, *colours.T.astype(jnp.float32)])
        keys, weights = _simplices(features, geometry)
        # With no probes allowed, the strips after a failure cost next to nothing and fail too.
        table, slots, fits = hash_set.insert(table, keys, fits * max_probes)
        return (table, fits), (slots, weights)

    strips = jnp.arange(0, height, rows), image.reshape(-1, rows * width, 3)
    (table, fits), (slots, weights) = lax.scan(enclose_strip, (table, jnp.bool_(True)), strips)
    return table, slots, weights, fits & (hash_set.occupied(table).sum() <= capacity)


def _connect(
    table: hash_set.Table,
    slots: Int32[Array, "strips corners pixels"],
    weights: Float[Array, "strips corners pixels"],
    geometry: _Geometry,
    capacity: int,
) -> _Lattice:
    """Numbers the points in the set and finds their neighbours."""
    occupied = hash_set.occupied(table)
    point_in_slot = jnp.where(occupied, jnp.cumsum(occupied, dtype=jnp.int32), 0)
    keys = jnp.stack(
        [jnp.zeros(capacity + 1, jnp.uint32).at[point_in_slot].set(word) for word in table]
    )
    points = jnp.arange(capacity + 1, dtype=jnp.int32)
    in_use = (points > 0) & (points <= occupied.sum())

    def neighbours_along(step: UInt32[Array, " words"]) -> Int32[Array, "2 points"]:
        ahead = take(point_in_slot, hash_set.find(table, keys + step[:, None]))
        ahead = jnp.where(in_use, ahead, 0)
        behind = jnp.zeros_like(points).at[ahead].set(points).at[0].set(0)
        return jnp.stack([ahead, behind])

    steps = np.vstack([geometry.key_steps, geometry.key_steps.sum(axis=0, dtype=np.uint32)])
    return _Lattice(take(point_in_slot, slots), weights, lax.map(neighbours_along, steps))


def _normalise(lattice: _Lattice) -> _Lattice:
    """Folds D^-1/2 into the weights, which act once on the way in and once on the way out."""
    strips, _, pixels = lattice.weights.shape
    row_sums = _filter(lattice, jnp.ones((strips, 1, pixels), jnp.float32))
    return lattice._replace(weights=lattice.weights * lax.rsqrt(row_sums))


def _filter(lattice: _Lattice, maps: Masks) -> Masks:
    _, channels, width = maps.shape
    strips = maps.reshape(len(lattice.corners), -1, channels, width)
    Points = Float[Array, "points channels"]

    def spread(totals: Points, strip: tuple[Array, Array, Array]) -> tuple[Points, None]:
        corners, weights, rows = strip
        values = rows.transpose(0, 2, 1).reshape(-1, channels)
        for corner, weight in zip(corners, weights, strict=True):
            totals = totals.at[corner].add(
                weight[:, None] * values, mode="promise_in_bounds", wrap_negative_indices=False
            )
        return totals, None

    def blur(totals: Points, neighbours: Int32[Array, "2 points"]) -> tuple[Points, None]:
        return totals + 0.5 * (take(totals, neighbours[0]) + take(totals, neighbours[1])), None

    def read(strip: tuple[Array, Array]) -> Float[Array, "pixels channels"]:
        terms = (
            weight[:, None] * take(totals, corner) for corner, weight in zip(*strip, strict=True)
        )
        return functools.reduce(jnp.add, terms)

    totals = jnp.zeros((lattice.neighbours.shape[-1], channels), jnp.float32)
    totals, _ = lax.scan(spread, totals, (lattice.corners, lattice.weights, strips))
    totals, _ = lax.scan(blur, totals, lattice.neighbours)
    filtered = lax.map(read, (lattice.corners, lattice.weights))
    return filtered.reshape(-1, width, channels).transpose(0, 2, 1)
