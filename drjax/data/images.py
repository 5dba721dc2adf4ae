"""Decodes photos, as a viewer shows them."""

import contextlib
import io
import math
import struct
from collections.abc import Callable

import numpy as np
from jaxtyping import Bool, UInt8
from PIL import ExifTags, Image

from drjax.data import dicom
from drjax.errors import DrjaxError

Rgb = UInt8[np.ndarray, "height width 3"]
Planes = Bool[np.ndarray, "classes height width"]
# How much of each pixel a mask covers, from 0 to 255.
Coverage = UInt8[np.ndarray, "classes height width"]
HALF_COVERED = 128

SUFFIXES = (".jpg", ".jpeg", ".png", ".tif", ".tiff", ".bmp", ".dcm", ".dicom")
MOST_PIXELS = 200_000_000
# Pillow refuses twice this setting, which by default is a little under our limit.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MOST_PIXELS // 2)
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
    if dicom.is_dicom(content):
        return dicom.decode(content, name, MOST_PIXELS)
    return _colours(open_image(content, name), name)


def pixel_count(content: bytes) -> int:
    """From the header alone. A DICOM's is a guess, and a damaged file's is 0."""
    try:
        return math.prod(Image.open(io.BytesIO(content)).size)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        return len(content) // 3 if dicom.is_dicom(content) else 0


def as_photo(image: Image.Image | np.ndarray) -> Rgb:
    """A PIL image as a viewer shows it, or an array of uint8, uint16 or floats from 0 to 1."""
    if isinstance(image, Image.Image):
        return _colours(_upright(lambda: image, "the photo"), "The photo")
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


def encode_png(image: Rgb) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


def open_image(content: bytes, name: str) -> Image.Image:
    return _upright(lambda: Image.open(io.BytesIO(content)), name)


def _upright(opener: Callable[[], Image.Image], name: str) -> Image.Image:
    """The image, turned as a viewer shows it."""
    try:
        image = opener()
        if image.width * image.height > MOST_PIXELS:
            raise Image.DecompressionBombError
        image.load()
    except Image.DecompressionBombError as error:
        raise DrjaxError(
            f"{name} is over the limit of {MOST_PIXELS / 1e6:.0f} megapixels. Save it smaller."
        ) from error
    except (OSError, SyntaxError, ValueError) as error:
        cause = "not an image" if isinstance(error, Image.UnidentifiedImageError) else error
        raise DrjaxError(f"Can't read {name}: {cause}. Replace or remove that file.") from error
    turn = None
    # Viewers show a photo with damaged EXIF as it is stored.
    with contextlib.suppress(SyntaxError, ValueError, struct.error):
        turn = _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    if turn is None:
        return image
    turned = image.transpose(turn)
    turned.format = image.format
    return turned


def check_depth(image: Image.Image, name: str) -> None:
    """32-bit and floating-point pixels have no known range."""
    if image.mode in ("I", "F"):
        raise DrjaxError(f"{name} has pixels of mode {image.mode}. Save it as 8-bit or 16-bit.")


def _colours(image: Image.Image, name: str) -> Rgb:
    check_depth(image, name)
    # Pillow scales 16-bit colour down to 8 bits, but clips 16-bit grey.
    if image.mode.startswith("I;16"):
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
