"""Decodes masks and prediction files. Every marked pixel gets a class, or the file is refused."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Bool, Int, UInt
from PIL import Image

from drjax.data.images import check_depth, open_pages
from drjax.errors import DrjaxError

Mask = Bool[np.ndarray, "height width"]
Levels = UInt[np.ndarray, "height width"]
# From a level, or a colour as "#rrggbb", to the classes that it marks. Background marks none.
Legend = Mapping[int | str, tuple[str, ...]]

# A mask that covers more is blank paper, or black on white.
_MOST_COVERED = 0.95
# Shades this dark are no anti-aliasing.
_HIGHEST_INDEX = 32
_FEW_LEVELS = 6
# A photo has middle shades all over, and a mask only along its edges.
_MOST_SHADED = 0.15


class _Pixels(NamedTuple):
    """A page as a viewer shows it on black.

    Attributes:
        levels: each pixel's strongest channel.
        colours: its red, green and blue as one number, unless the page is grey.
    """

    levels: Int[np.ndarray, "height width"]
    colours: Int[np.ndarray, "height width"] | None = None

    @property
    def keys(self) -> Int[np.ndarray, "height width"]:
        return self.levels if self.colours is None else self.colours

    def named(self, key: int) -> int | str:
        return int(key) if self.colours is None else f"#{key:06x}"


def decode_mask(content: bytes, name: str, legend: Legend | None = None) -> Mask:
    """Decodes the mask of one class.

    Its marks may have one level or colour, soft edges, or a number for each lesion. Any other
    levels need a `legend`.
    """
    pages = _open(content, name)
    if len(pages) > 1:
        raise DrjaxError(f"{name} has {len(pages)} pages, but is the mask of one class.")
    return _one_class(pages[0], name, legend or {})


def decode_classes(
    content: bytes, name: str, classes: Sequence[str], legend: Legend
) -> dict[str, Mask]:
    """Decodes a mask of several classes: a page for each, or levels or colours of the legend."""
    pages = _open(content, name)
    if len(pages) > 1:
        if len(pages) != len(classes):
            raise DrjaxError(
                f"{name} has {len(pages)} pages. To read a class from each, dataset.toml must "
                f"list as many `classes`, not {len(classes)}, and no page may be the background."
            )
        numbered = enumerate(zip(classes, pages, strict=True), 1)
        return {c: _one_class(page, f"Page {n} of {name}", {}) for n, (c, page) in numbered}
    (image,) = pages
    # Where only the class is declared, its marks may have any level.
    if legend == {1: tuple(classes)}:
        return {classes[0]: _one_class(image, name, legend)}
    if image.format == "JPEG":
        raise DrjaxError(f"{name} is a JPEG, which blurs class indices. Save it as PNG.")
    # A palette's colours only display its indices, unless the legend is of colours.
    is_indexed = image.mode == "P" and not any(isinstance(key, str) for key in legend)
    pixels = _Pixels(np.asarray(image)) if is_indexed else _pixels(image, name)
    meanings = _meanings(pixels, legend)
    if unknown := [pixels.named(key) for key, meaning in meanings.items() if meaning is None]:
        known = ", ".join(str(key) for key, marks in legend.items() if marks)
        fault = "the unknown index" if pixels.colours is None else "the unknown colour"
        raise DrjaxError(
            f"{name} has {fault} {_listed(unknown)}. Only {known} have a class. "
            + _legend_advice(unknown[0])
        )
    masks = {c: _where(pixels, meanings, lambda marks, c=c: c in marks) for c in classes}  # type: ignore[misc]
    _not_whole(functools.reduce(np.logical_or, masks.values()), name)
    return masks


def decode_levels(content: bytes, name: str) -> Levels:
    """Decodes a prediction's 8-bit or 16-bit grey levels."""
    image, *others = _open(content, name)
    if others:
        raise DrjaxError(f"{name} has {1 + len(others)} pages. Save a file for each class.")
    check_depth(image, name)
    levels = _pixels(image, name).levels
    # IDRiD's own masks are red by palette.
    if image.mode == "P" and not _has_grey_palette(image) and not has_shades(levels):
        return (levels > 0).astype(np.uint8) * 255
    return levels


def has_shades(levels: Levels) -> bool:
    """Says whether any pixel lies between black and the highest level."""
    return bool(((levels > 0) & (levels < levels.max())).any())


def _one_class(image: Image.Image, name: str, legend: Legend) -> Mask:
    pixels = _pixels(image, name)
    marked = pixels.levels > 0
    values = pixels.keys[marked]
    if not values.size or values.min() == values.max():
        is_background = values.size and legend.get(pixels.named(values[0])) == ()
        return np.zeros_like(marked) if is_background else _not_whole(marked, name)
    if image.format == "JPEG" or not _has_steps(pixels, image.mode == "P"):
        return _not_whole(_cut_at_half(image, pixels, name), name)
    meanings = _meanings(pixels, legend)
    if None not in meanings.values() and len(set(filter(None, meanings.values()))) == 1:
        return _not_whole(_where(pixels, meanings, bool), name)
    numbers = np.asarray(image) if image.mode == "P" else pixels.levels
    if (image.mode == "P" or pixels.colours is None) and _numbers_lesions(numbers):
        return _not_whole(numbers > 0, name)
    found = [pixels.named(key) for key in meanings if key]
    raise DrjaxError(
        f"{name} holds several class indices or colours ({_listed(found)}), but is the mask of "
        f"one class. {_legend_advice(found[0])}"
    )


def _has_steps(pixels: _Pixels, has_palette: bool) -> bool:
    """Tells separate levels, which fill areas, from the shades of an anti-aliased edge."""
    levels, keys = pixels.levels, pixels.keys
    found = np.unique(levels[levels > 0])
    is_colour_palette = has_palette and pixels.colours is not None and len(found) <= _FEW_LEVELS
    if found[-1] <= _HIGHEST_INDEX or is_colour_palette:
        return True
    corner = keys[:-1, :-1]
    is_flat = (corner == keys[1:, :-1]) & (corner == keys[:-1, 1:]) & (corner == keys[1:, 1:])
    is_shade = (corner > 0) & (corner != keys.flat[levels.argmax()])
    is_filled = np.count_nonzero(is_flat & is_shade) > 0.4 * np.count_nonzero(is_shade)
    return bool(is_filled) or _ends_abruptly(levels)


def _ends_abruptly(levels: Int[np.ndarray, "height width"]) -> bool:
    """Says whether the marks' outer pixels are as bright as the next ones, unlike soft edges."""
    brightest = cv2.dilate(levels.astype(np.float32), np.ones((3, 3), np.uint8))
    outer = (levels > 0) & ~_solid(levels > 0, 3)
    return bool(np.mean(brightest[outer] > levels[outer]) < 0.1)


def _numbers_lesions(numbers: Int[np.ndarray, "height width"]) -> bool:
    """Says whether the levels count up from 1, and each covers one connected region."""
    found = np.unique(numbers[numbers > 0])
    if found[-1] > 2 * len(found):
        return False
    regions = cv2.connectedComponents((numbers > 0).view(np.uint8))[0] - 1
    # Numbered lesions may touch, but a few levels that touch are more likely classes.
    return regions == len(found) or (len(found) > _FEW_LEVELS and regions < len(found))


def _cut_at_half(image: Image.Image, pixels: _Pixels, name: str) -> Mask:
    """Cuts a soft or JPEG mask where its edges lie, which is far above JPEG's specks."""
    # JPEG keeps only brightness at full resolution.
    levels = np.asarray(image.convert("L")) if image.format == "JPEG" else pixels.levels
    full, strongest = int(levels.max()), int(pixels.levels.max())
    if strongest <= _HIGHEST_INDEX:
        raise DrjaxError(f"{name} is a JPEG too dark to tell marks from noise. Save it as PNG.")
    if np.mean((levels > full / 8) & (levels < full * 7 / 8)) > _MOST_SHADED:
        raise DrjaxError(
            f"{name} looks like a photo, not a mask. Save the marks alone, on a black background."
        )
    # A grey file with only faint dots is cut where the other files of its set are.
    is_peak = not _solid(levels == full, 2).any()
    if is_peak and pixels.colours is None and levels.dtype == np.uint8 and image.format != "JPEG":
        full = 255
    mask = levels > full // 2
    near = cv2.dilate(mask.view(np.uint8), np.ones((7, 7), np.uint8)).view(bool)
    is_lost = _solid((pixels.levels > strongest / 4) & ~near, 5).any()
    is_lost |= _solid((pixels.levels > strongest * 0.8) & ~mask, 3).any()
    if is_lost or (image.format != "JPEG" and _has_several_hues(pixels)):
        raise DrjaxError(
            f"{name} has marks of several shades or colours, but is the mask of one class. "
            "Save each class in white, in a file of its own."
        )
    return mask


def _has_several_hues(pixels: _Pixels) -> bool:
    if pixels.colours is None:
        return False
    is_clear = pixels.levels > 2 * _HIGHEST_INDEX
    channels = pixels.colours[is_clear, None] >> np.array([16, 8, 0]) & 255
    return bool(is_clear.any() and np.ptp(channels / pixels.levels[is_clear, None], 0).max() > 0.4)


def _solid(mask: Mask, side: int) -> Mask:
    square = np.ones((side, side), np.uint8)
    return cv2.erode(mask.view(np.uint8), square, borderValue=(0,)).view(bool)


def _meanings(pixels: _Pixels, legend: Legend) -> dict[int, tuple[str, ...] | None]:
    """Looks up each key that the page holds. Black is background unless the legend names it."""

    def meaning(key: int) -> tuple[str, ...] | None:
        is_grey = pixels.colours is None and key < 256
        as_colour = f"#{key * 0x010101:06x}" if is_grey else None
        spellings = [each for each in (pixels.named(key), as_colour) if each in legend]
        return legend[spellings[0]] if spellings else None if key else ()  # type: ignore[index]

    keys = np.unique(np.append(pixels.keys[pixels.keys > 0], pixels.keys.min())).tolist()
    return {key: meaning(key) for key in keys}


def _where(
    pixels: _Pixels,
    meanings: Mapping[int, tuple[str, ...] | None],
    wanted: Callable[[tuple[str, ...]], bool],
) -> Mask:
    keys = [key for key, marks in meanings.items() if marks and wanted(marks)]
    return np.isin(pixels.keys, keys, kind="sort")


def _listed(keys: Sequence[int | str]) -> str:
    more = f" and {len(keys) - _FEW_LEVELS} more" if len(keys) > _FEW_LEVELS else ""
    return ", ".join(map(str, keys[:_FEW_LEVELS])) + more


def _legend_advice(key: int | str) -> str:
    return f'Say what each means in dataset.toml, as in: legend = {{ "{key}" = "CLASS" }}'


def _not_whole(mask: Mask, name: str) -> Mask:
    if np.count_nonzero(mask) > _MOST_COVERED * mask.size:
        raise DrjaxError(f"{name} marks the whole frame. A mask's background must be black.")
    return mask


def _open(content: bytes, name: str) -> list[Image.Image]:
    pages = open_pages(content, name)
    # Pillow keeps the high byte of 16-bit colour, which is 0 for levels such as 1 or 255.
    if pages[0].mode in ("RGB", "RGBA") and not pages[0].convert("RGB").getbbox():
        whole = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)
        if whole is not None and whole.dtype == np.uint16 and whole[..., :3].any():
            raise DrjaxError(f"{name} is 16-bit colour with levels under 256. Save it as 8-bit.")
    return pages


def _has_grey_palette(image: Image.Image) -> bool:
    return not np.ptp(np.reshape(image.getpalette() or [], (-1, 3)), axis=1).any()


def _pixels(image: Image.Image, name: str) -> _Pixels:
    if image.mode == "1":
        return _Pixels(np.asarray(image.convert("L")))
    if image.mode == "P" and not image.has_transparency_data:
        palette = np.reshape(image.getpalette() or [], (-1, 3))
        used = np.flatnonzero(image.histogram()[: len(palette)])
        if not palette[used].any():
            return _Pixels(np.asarray(image))  # Tools that care only for indices leave it black.
    if image.mode in ("I", "F"):
        return _Pixels(_whole_numbers(np.asarray(image), name))
    if image.mode in ("P", "CMYK", "YCbCr"):
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    bands = dict(zip(image.getbands(), map(np.asarray, image.split()), strict=True))
    alpha, channels = bands.pop("A", None), list(bands.values())
    if alpha is not None and alpha.min() < 255:
        channels = _on_black(channels, alpha, name)
    levels = functools.reduce(np.maximum, channels)
    if all(np.array_equal(channel, levels) for channel in channels):
        return _Pixels(levels)
    marked = np.flatnonzero(levels > 0)
    red, green, blue = (channel.ravel()[marked].astype(np.int32) for channel in channels)
    colours = np.zeros(levels.shape, np.int32)
    colours.ravel()[marked] = red << 16 | green << 8 | blue
    return _Pixels(levels, colours)


def _on_black(channels: list[Levels], alpha: Levels, name: str) -> list[Levels]:
    is_lit = functools.reduce(np.maximum, channels) > 0
    if not is_lit.any():
        return [alpha]  # Black on transparent.
    hidden = is_lit[alpha == 0]
    if hidden.any() and not hidden.all() and not (alpha.any() and is_lit[alpha > 0].all()):
        raise DrjaxError(
            f"{name} has marks where it is transparent, as if its four channels were classes. "
            "Save a file for each class, or a TIFF with a page for each."
        )
    # A layer may be see-through as a whole, which changes none of its colours.
    opacity = alpha / np.float32(max(alpha[is_lit].max(), 1))
    return [np.rint(each * opacity.clip(0, 1)).astype(each.dtype) for each in channels]


def _whole_numbers(values: np.ndarray, name: str) -> Int[np.ndarray, "height width"]:
    if not (np.isfinite(values).all() and values.min() >= 0):
        raise DrjaxError(f"{name} has negative or undefined levels. Set those pixels to 0.")
    is_share = values.max() <= 1 and (values % 1).any()
    return np.rint(values * 255).astype(np.uint8) if is_share else np.rint(values).astype(np.int64)
