"""A colour for each class, the same in every picture and page."""

import itertools
from collections.abc import Sequence

from drjax.classes import kind

Colour = tuple[int, int, int]

# RGB, far from the retina's reds and yellows, and from each other.
_OF_IDRID = {
    "MA": (0, 255, 0),
    "HE": (60, 130, 255),
    "EX": (0, 255, 255),
    "SE": (255, 0, 255),
    "OD": (255, 255, 255),
}
_OTHERS = ((170, 120, 255), (190, 255, 150), (255, 190, 230), (0, 170, 140), (160, 200, 255))


def colours_of(classes: Sequence[str]) -> dict[str, Colour]:
    unused = [colour for name, colour in _OF_IDRID.items() if name not in map(kind, classes)]
    spare = itertools.cycle([*unused[:4], *_OTHERS])
    return {name: _OF_IDRID.get(kind(name)) or next(spare) for name in classes}
