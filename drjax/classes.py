"""The structures that drjax marks: IDRiD's five, and any that a user's data set names."""

import functools
import re
from collections.abc import Iterable, Sequence

CLASSES = ("MA", "HE", "EX", "SE", "OD")
BACKGROUND = "background"
OPTIC_DISC = "OD"
# Names become parts of file names, so they hold no path separator.
NAME_PATTERN = r"^[^\W\d_][\w -]{0,39}$"
_LONG_NAMES = {
    "MA": "microaneurysms",
    "HE": "haemorrhages",
    "EX": "hard exudates",
    "SE": "soft exudates",
    "OD": "optic disc",
}
_SPELLINGS = {
    "MA": "ma|microaneurysms?",
    "HE": "he|ha?emorrhages?|hemohedge",  # The last is FGADR's.
    "EX": "ex|hardexudates?",
    "SE": "se|softexudates?|cottonwoolspots?",
    "OD": "od|(optic)?dis[ck]",
}
_PRECEDENCE = ("MA", "SE", "EX", "HE", "OD")


@functools.cache
def kind(name: str) -> str:
    """Returns a key that all spellings of a class share. For IDRiD's classes it is their name."""
    plain = re.sub(r"[ _-]", "", name.casefold())
    return next((k for k, spelt in _SPELLINGS.items() if re.fullmatch(spelt, plain)), plain)


def is_disc(name: str) -> bool:
    return kind(name) == OPTIC_DISC


def default_classes(count: int) -> tuple[str, ...]:
    """Names classes that came without names: five are IDRiD's, and others are numbered from 1."""
    return CLASSES if count == len(CLASSES) else tuple(f"class {n}" for n in range(1, count + 1))


def long_name(name: str) -> str:
    return _LONG_NAMES.get(name, name)


def merged(names: Iterable[str]) -> tuple[str, ...]:
    """Keeps one name of each kind: IDRiD's classes in their order, then the others by name."""
    spelt = {kind(name): name for name in sorted(names, reverse=True)}
    order = [k for k in CLASSES if k in spelt] + sorted(spelt.keys() - CLASSES)
    return tuple(k if spelt[k].upper() == k in CLASSES else spelt[k] for k in order)


def positions(wanted: Sequence[str], classes: Sequence[str]) -> list[int | None]:
    """Finds where each wanted class is among `classes`, in any spelling."""
    known = {kind(name): index for index, name in enumerate(classes)}
    return [known.get(kind(name)) for name in wanted]


def lesion_classes(classes: Sequence[str]) -> tuple[str, ...]:
    """Returns the classes that lesion means cover: all but the optic disc."""
    return tuple(name for name in classes if not is_disc(name))


def precedence(classes: Sequence[str]) -> tuple[int, ...]:
    """Returns indices into `classes`, starting with the one that wins where masks overlap."""
    ranked = [index for index in positions(_PRECEDENCE, classes) if index is not None]
    return (*ranked, *(index for index in range(len(classes)) if index not in ranked))
