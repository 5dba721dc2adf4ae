"""Recognises a photo that was renamed, resized, re-saved or given another border."""

from collections.abc import Sequence

import cv2
import numpy as np
import scipy.fft
from jaxtyping import Bool

from drjax.data.images import Rgb
from drjax.data.retina import Retina

_SIDE = 64
# Lower frequencies are the lighting, the disc and the fovea, which all eyes share.
_BAND = slice(3, 19)
_BITS = 256
_MOST_DIFFERING = 40


def likeness(photo: Rgb, retina: Retina | None) -> str:
    """A perceptual hash of the middle of the retina, where the vessels tell eyes apart."""
    part = photo if retina is None else photo[retina.window]
    rows, columns = (slice(side // 7, side - side // 7) for side in part.shape[:2])
    small = cv2.resize(part[rows, columns], (_SIDE, _SIDE), interpolation=cv2.INTER_AREA)
    waves = scipy.fft.dctn(np.log(small[..., 1] + 8.0))[_BAND, _BAND]
    return np.packbits(waves > 0).tobytes().hex()


def alike(these: Sequence[str], those: Sequence[str]) -> Bool[np.ndarray, "these those"]:
    """Which pairs are the same photo. An empty likeness is like no other."""
    ours, theirs = _words(these), _words(those)
    same = np.zeros((len(these), len(those)), bool)
    for row, words in zip(same, ours, strict=True):
        row[:] = np.bitwise_count(words ^ theirs).sum(1) <= _MOST_DIFFERING
    return same & np.outer(ours.any(1), theirs.any(1))


def _words(likenesses: Sequence[str]) -> np.ndarray:
    text = "".join(each.ljust(_BITS // 4, "0") for each in likenesses)
    return np.frombuffer(bytes.fromhex(text), np.uint64).reshape(-1, _BITS // 64)
