"""Decodes masks and prediction files, whatever their mode and colour."""

import functools

import cv2
import numpy as np
from jaxtyping import Bool, UInt
from PIL import Image

from drjax.data.images import check_depth, open_image
from drjax.errors import DrjaxError

Levels = UInt[np.ndarray, "height width"]

# A mask that covers more is blank paper, or black on white.
_MOST_COVERED = 0.95
# Shades this dark are no anti-aliasing.
_HIGHEST_INDEX = 32
_FEW_LEVELS = 6


def decode_mask(content: bytes, name: str) -> Bool[np.ndarray, "height width"]:
    """Returns the pixels over half the file's highest level.

    Half is where an anti-aliased or JPEG edge lies, and is far above JPEG's specks.
    """
    image = _open(content, name)
    levels = _levels(image)
    if image.format != "JPEG" and _holds_indices(image, levels):
        raise DrjaxError(f"{name} holds several class indices, but is the mask of one class.")
    return _not_whole(levels > levels.max() // 2, name)


def decode_indices(content: bytes, name: str, classes: int) -> Levels:
    """Decodes a mask whose pixels are 0 for background, and 1 to `classes`."""
    if classes == 1:
        return decode_mask(content, name).view(np.uint8)
    image = _open(content, name)
    if image.format == "JPEG":
        raise DrjaxError(f"{name} is a JPEG, which blurs class indices. Save it as PNG.")
    indices = np.asarray(image) if image.mode == "P" else _levels(image)
    if (highest := indices.max()) > classes:
        raise DrjaxError(
            f"{name} has the unknown index {highest}. With {classes} declared classes, its pixels "
            f"must be 0 to {classes}."
        )
    _not_whole(indices > 0, name)
    return indices


def decode_levels(content: bytes, name: str) -> Levels:
    """Decodes a prediction's 8-bit or 16-bit grey levels."""
    image = _open(content, name)
    check_depth(image, name)
    levels = _levels(image)
    # IDRiD's own masks are red by palette.
    if image.mode == "P" and not _has_grey_palette(image) and not has_shades(levels):
        return (levels > 0).astype(np.uint8) * 255
    return levels


def has_shades(levels: Levels) -> bool:
    """Says whether any pixel lies between black and the highest level."""
    return bool(((levels > 0) & (levels < levels.max())).any())


def _open(content: bytes, name: str) -> Image.Image:
    image = open_image(content, name)
    # Of 16-bit colour Pillow keeps the high byte, which is 0 for levels such as 1 or 255.
    if image.mode in ("RGB", "RGBA") and not image.convert("RGB").getbbox():
        whole = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)
        if whole is not None and whole.dtype == np.uint16 and whole[..., :3].any():
            raise DrjaxError(f"{name} is 16-bit colour with levels under 256. Save it as 8-bit.")
    return image


def _holds_indices(image: Image.Image, levels: Levels) -> bool:
    """Tells class indices from anti-aliasing, which has many shades or a few bright ones."""
    if image.mode == "P" and not _has_grey_palette(image):
        return len(image.getcolors(_FEW_LEVELS) or ()) > 2
    if levels.max() <= _HIGHEST_INDEX:
        return has_shades(levels)
    few = Image.fromarray(levels).getcolors(_FEW_LEVELS) if levels.dtype == np.uint8 else None
    return any(level in range(1, _HIGHEST_INDEX) for _, level in few or ())


def _not_whole(mask: Bool[np.ndarray, "height width"], name: str) -> Bool[np.ndarray, "h w"]:
    if np.count_nonzero(mask) > _MOST_COVERED * mask.size:
        raise DrjaxError(f"{name} marks the whole frame. A mask's background must be black.")
    return mask


def _has_grey_palette(image: Image.Image) -> bool:
    return not np.ptp(np.reshape(image.getpalette() or [], (-1, 3)), axis=1).any()


def _levels(image: Image.Image) -> np.ndarray:
    """Returns each pixel's strongest colour channel, where the pixel is not transparent."""
    # JPEG keeps only brightness at full resolution.
    if image.mode in ("1", "P") or image.format == "JPEG":
        image = image.convert("LA" if "transparency" in image.info else "L")
    bands = dict(zip(image.getbands(), map(np.asarray, image.split()), strict=True))
    alpha = bands.pop("A", None)
    levels = functools.reduce(np.maximum, bands.values())
    if alpha is None:
        return levels
    is_black_on_transparent = not levels.any() and not alpha.all()
    return alpha if is_black_on_transparent else np.minimum(levels, alpha)
