"""8-connected regions of a list of pixels.

Lesions cover little of a photo, so a sweep over many thresholds is far cheaper on their pixels
alone than with a labelling of the whole frame at each.
"""

import numpy as np
from jaxtyping import Int, Int32
from scipy.sparse import csgraph, csr_array


def label_pixels(
    positions: Int[np.ndarray, " pixels"], width: int
) -> tuple[int, Int32[np.ndarray, " pixels"]]:
    """The number of regions and each pixel's region, for ascending indices into a flat mask."""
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
