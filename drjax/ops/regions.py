"""8-connected regions of a list of pixels.

Lesions cover little of a photo, so working on their pixels alone is far cheaper than labelling the
whole frame.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float32, Int, Int32
from scipy.sparse import csgraph, csr_array


def label_pixels(
    positions: Int[np.ndarray, " pixels"], width: int
) -> tuple[int, Int32[np.ndarray, " pixels"]]:
    """Returns the number of regions and each pixel's, for ascending indices into a flat mask."""
    if not positions.size:
        return 0, np.zeros(0, np.int32)
    # An empty column after each row keeps its end apart from the next row's start.
    stride = width + 1
    spaced = positions + positions // width
    edges = np.concatenate([[0], np.flatnonzero(np.diff(spaced) != 1) + 1, [spaced.size]])
    starts, ends = spaced[edges[:-1]], spaced[edges[1:] - 1]

    # Each run of pixels is linked to the runs of the row above that it touches: a range of runs.
    first = np.searchsorted(ends, starts - stride - 1)
    links = np.searchsorted(starts, ends - stride + 1, side="right") - first
    offsets = np.concatenate([[0], np.cumsum(links)])
    linked = np.arange(offsets[-1]) + np.repeat(first - offsets[:-1], links)
    graph = csr_array((np.ones(linked.size), linked, offsets), shape=(starts.size, starts.size))
    count, region_of_run = csgraph.connected_components(graph, directed=False)
    return count, np.repeat(region_of_run, np.diff(edges))


Indices = Int[np.ndarray, " n"]
Levels = Float32[np.ndarray, " n"]


def region_bounds(
    positions: Int[np.ndarray, " pixels"],
    width: int,
    count: int,
    labels: Int[np.ndarray, " pixels"],
) -> Int[np.ndarray, "regions 4"]:
    """Returns the left, top, right and bottom of each region. The last two lie just outside it."""
    rows, columns = np.divmod(positions, width)
    lows, highs = np.full((2, count), np.iinfo(int).max), np.zeros((2, count), int)
    for low, high, along in zip(lows, highs, (columns, rows), strict=True):
        np.minimum.at(low, labels, along)
        np.maximum.at(high, labels, along + 1)
    return np.concatenate([lows, highs]).T


class Links(NamedTuple):
    """Each pair of nodes is joined at every threshold under its level."""

    first: Indices
    second: Indices
    levels: Levels


class Events(NamedTuple):
    """The levels under which the count of regions is one higher, and one lower."""

    peaks: Levels
    merges: Levels


def region_events(
    positions: Indices, values: Levels, width: int, excused: Indices, excused_levels: Levels
) -> Events:
    """Finds where regions appear and merge as a threshold falls over these positive values.

    A region appears at each peak, and two become one at each edge of the peaks' maximum spanning
    forest. So a sweep costs as much for a thousand thresholds as for one.

    Args:
        positions: ascending indices into a flat map of this `width`.
        values: the scores at those positions.
        excused: indices into `positions`. A region that holds one of these pixels is not counted
            at thresholds under that pixel's entry in `excused_levels`.
    """
    neighbours = _neighbour_pairs(positions, width)
    peaks, hill_of = _hills(values, neighbours)
    # Being excused is merging with one extra node, which is itself never counted.
    extra_node = np.full(len(excused), len(peaks))
    links = [Links(hill_of[excused], extra_node, np.minimum(values[excused], excused_levels))]
    for earlier, later in neighbours:
        crosses = np.flatnonzero(hill_of[earlier] != hill_of[later])
        earlier, later = earlier[crosses], later[crosses]
        levels = np.minimum(values[earlier], values[later])
        links.append(Links(hill_of[earlier], hill_of[later], levels))
    every_link = Links(*map(np.concatenate, zip(*links, strict=True)))
    return Events(values[peaks], _spanning_levels(every_link, nodes=len(peaks) + 1))


def _neighbour_pairs(positions: Indices, width: int) -> list[tuple[Indices, Indices]]:
    """Returns the pixels that touch, as indices into `positions`, for each of four directions."""
    # An empty column after each row keeps its end apart from the next row's start.
    stride = width + 1
    spaced = positions + positions // width
    pairs = []
    for step in (1, stride - 1, stride, stride + 1):
        nearest = np.searchsorted(spaced[:-1], spaced + step)
        earlier = np.flatnonzero(spaced[nearest] == spaced + step)
        pairs.append((earlier, nearest[earlier]))
    return pairs


def _hills(values: Levels, neighbours: list[tuple[Indices, Indices]]) -> tuple[Indices, Indices]:
    """Returns the peaks, and for each pixel the number of a peak that it can climb to.

    A hill's pixels above any threshold are connected, so the whole hill can be one node.
    """
    uphill = np.arange(len(values))
    for earlier, later in neighbours:
        # Ties go to the later pixel, so no path runs in a circle.
        rises = values[later] >= values[earlier]
        uphill[np.where(rises, earlier, later)] = np.where(rises, later, earlier)
    is_peak = uphill == np.arange(len(values))
    while not is_peak[uphill].all():
        uphill = uphill[uphill]
    return np.flatnonzero(is_peak), (np.cumsum(is_peak, dtype=np.int32) - 1)[uphill]


def _spanning_levels(links: Links, nodes: int) -> Levels:
    """Returns the levels of the links in a maximum spanning forest."""
    # A sparse matrix would add up the links of one pair, where only the highest matters.
    pairs, pair_of = np.unique(
        links.first.astype(np.int64) * nodes + links.second, return_inverse=True
    )
    highest = np.zeros(len(pairs), np.float32)
    np.maximum.at(highest, pair_of, links.levels)
    graph = csr_array((-highest, np.divmod(pairs, nodes)), shape=(nodes, nodes))
    return -csgraph.minimum_spanning_tree(graph).data.astype(np.float32)
