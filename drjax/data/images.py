"""Decodes photos, masks and predictions."""

import functools
import io
from collections.abc import Callable

import numpy as np
from jaxtyping import Bool, UInt, UInt8
from PIL import ExifTags, Image

from drjax.errors import DrjaxError

Rgb = UInt8[np.ndarray, "height width 3"]
Planes = Bool[np.ndarray, "classes height width"]
# How much of each pixel a mask covers, from 0 to 255.
Coverage = UInt8[np.ndarray, "classes height width"]
HALF_COVERED = 128
Levels = UInt[np.ndarray, "height width"]

SUFFIXES = (".jpg", ".jpeg", ".png", ".tif", ".tiff", ".bmp")
# By EXIF orientation. Pillow's `exif_transpose` rewrites the other tags, and fails on odd ones.
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def decode_photo(content: bytes, name: str) -> Rgb:
    return _colours(_open(content, name))


def as_photo(image: Image.Image | np.ndarray) -> Rgb:
    """A PIL image as a viewer shows it, or an array of uint8, uint16 or floats from 0 to 1."""
    if isinstance(image, Image.Image):
        return _colours(_upright(lambda: image, "the photo"))
    pixels = np.asarray(image)
    if pixels.ndim != 3 or pixels.shape[2] not in (3, 4) or not pixels.size:
        raise DrjaxError(f"A photo must be [height, width, 3] in RGB order, not {pixels.shape}.")
    if pixels.dtype == np.uint16:
        pixels = (pixels >> 8).astype(np.uint8)
    elif pixels.dtype.kind == "f" and 0 <= pixels.min() <= pixels.max() <= 1:
        pixels = np.rint(255 * pixels).astype(np.uint8)
    elif pixels.dtype != np.uint8:
        raise DrjaxError(f"A photo must be uint8, uint16 or floats up to 1, not {pixels.dtype}.")
    return np.ascontiguousarray(pixels[..., :3])


def decode_mask(content: bytes, name: str) -> Bool[np.ndarray, "height width"]:
    """The pixels over half the file's highest level, whatever its mode and colour.

    Half is where an anti-aliased or JPEG edge lies, and is far above JPEG's specks.
    """
    levels = _levels(_open(content, name))
    mask = levels > levels.max() // 2
    if mask.all():
        raise DrjaxError(f"{name} marks the whole frame. A mask's background must be black.")
    return mask


def decode_levels(content: bytes, name: str) -> Levels:
    """A prediction's 8-bit or 16-bit grey levels."""
    image = _open(content, name)
    levels = _levels(image)
    if not np.issubdtype(levels.dtype, np.unsignedinteger):
        raise DrjaxError(f"{name} has pixels of mode {image.mode}. Save it as 8-bit or 16-bit.")
    # IDRiD's own masks are red by palette.
    if image.mode == "P" and not _has_grey_palette(image) and not has_shades(levels):
        return (levels > 0).astype(np.uint8) * 255
    return levels


def has_shades(levels: Levels) -> bool:
    """Whether any pixel lies between black and the highest level."""
    return bool(((levels > 0) & (levels < levels.max())).any())


def encode_png(image: Rgb) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


def _open(content: bytes, name: str) -> Image.Image:
    return _upright(lambda: Image.open(io.BytesIO(content)), name)


def _upright(open_image: Callable[[], Image.Image], name: str) -> Image.Image:
    """The image, turned as a viewer shows it."""
    try:
        image = open_image()
        image.load()
        turn = _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        cause = "not an image" if isinstance(error, Image.UnidentifiedImageError) else error
        raise DrjaxError(f"Can't read {name}: {cause}. Replace or remove that file.") from error
    if turn is None:
        return image
    turned = image.transpose(turn)
    turned.format = image.format
    return turned


def _colours(image: Image.Image) -> Rgb:
    # Pillow scales 16-bit colour down to 8 bits, but clips 16-bit grey.
    if image.mode.startswith("I;16"):
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def _has_grey_palette(image: Image.Image) -> bool:
    return not np.ptp(np.reshape(image.getpalette() or [], (-1, 3)), axis=1).any()


def _levels(image: Image.Image) -> np.ndarray:
    """One value a pixel: the strongest colour channel, where the pixel is not transparent."""
    # JPEG keeps only brightness at full resolution.
    if image.mode in ("1", "P") or image.format == "JPEG":
        image = image.convert("L")
    bands = dict(zip(image.getbands(), map(np.asarray, image.split()), strict=True))
    alpha = bands.pop("A", None)
    levels = functools.reduce(np.maximum, bands.values())
    return levels if alpha is None else np.minimum(levels, alpha)
