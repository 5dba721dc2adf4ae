"""The structures that drjax marks, under IDRiD's names."""

from collections.abc import Sequence

CLASSES = ("MA", "HE", "EX", "SE", "OD")
BACKGROUND = "background"
OPTIC_DISC = "OD"
LONG_NAMES = {
    "MA": "microaneurysms",
    "HE": "haemorrhages",
    "EX": "hard exudates",
    "SE": "soft exudates",
    "OD": "optic disc",
}
_PRECEDENCE = ("MA", "SE", "EX", "HE", "OD")


def lesion_classes(classes: Sequence[str]) -> tuple[str, ...]:
    """The classes that lesion means cover: all but the optic disc."""
    return tuple(name for name in classes if name != OPTIC_DISC)


def precedence(classes: Sequence[str]) -> tuple[int, ...]:
    """Indices into `classes`, starting with the one that wins where planes overlap."""
    ranked = [name for name in _PRECEDENCE if name in classes]
    ranked += [name for name in classes if name not in _PRECEDENCE]
    return tuple(classes.index(name) for name in ranked)
