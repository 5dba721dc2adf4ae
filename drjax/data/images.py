"""Decodes photos, as a viewer shows them."""

import contextlib
import functools
import io
import math
import struct
import threading
from collections.abc import Callable
from importlib.resources.abc import Traversable

import numpy as np
from jaxtyping import Bool, UInt8
from PIL import ExifTags, Image

from drjax._io.files import read_file
from drjax.data.dicom import decode_dicom, is_dicom
from drjax.errors import DrjaxError

Size = tuple[int, int]
Rgb = UInt8[np.ndarray, "height width 3"]
Masks = Bool[np.ndarray, "classes height width"]
# How much of each pixel a mask covers, from 0 to 255.
Coverage = UInt8[np.ndarray, "classes height width"]
_HALF_COVERED = 128

SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".jpe", ".png", ".tif", ".tiff", ".bmp"),
    *(".webp", ".ppm", ".pgm", ".pnm", ".jp2", ".avif", ".dcm", ".dicom"),
)
HEADER_BYTES = 132
_TIFF_STARTS = (b"II*\0", b"MM\0*")
_PHOTO_STARTS = (b"\xff\xd8\xff", b"\x89PNG", b"GIF8", *_TIFF_STARTS)
_MOST_PAGES = 64
MOST_PIXELS = 200_000_000
_PILLOW_SETTING = threading.Lock()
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


def as_masks(masks: Masks | Coverage) -> Masks:
    """Returns masks as they are, and of coverage the pixels that are at least half covered."""
    return masks if masks.dtype == bool else masks >= _HALF_COVERED


def read_photo(file: Traversable, name: str) -> Rgb:
    return decode_photo(read_file(file), name)


def decode_photo(content: bytes, name: str) -> Rgb:
    """Decodes a photo's file. `name` is for error messages."""
    if is_dicom(content):
        return decode_dicom(content, name, MOST_PIXELS)
    first, *others = open_pages(content, name)
    if others:
        raise DrjaxError(
            f"{name} holds {1 + len(others)} pictures. Save each in a file of its own."
        )
    return _colours(first, name)


def is_photo_header(header: bytes) -> bool:
    """Says whether a file that starts with these `HEADER_BYTES` may be a photo."""
    return header.startswith(_PHOTO_STARTS) or is_dicom(header)


def without_tags(content: bytes, photo: Rgb) -> bytes:
    """Returns a file of the same pixels as `content`, which decodes to `photo`, and of no more."""
    if content.startswith(b"\xff\xd8"):
        # A JPEG is a tenth of a PNG's size, so its segments are kept, but for the tags among them.
        kept, at = [content[:2]], 2
        while at + 4 < len(content) and (marker := content[at + 1]) != 0xDA:
            end = at + 2 + int.from_bytes(content[at + 2 : at + 4])
            if marker < 0xE0:
                kept.append(content[at:end])
            at = end
        bare = b"".join([*kept, content[at : content.find(b"\xff\xd9", at) + 2]])
        with contextlib.suppress(DrjaxError):
            if np.array_equal(decode_photo(bare, ""), photo):
                return bare
    return encode_png(photo)


def pixel_count(content: bytes) -> int:
    """Counts pixels from the header alone. It guesses for DICOM, and gives 0 for a damaged file."""
    try:
        return math.prod(Image.open(io.BytesIO(content)).size)
    except Image.DecompressionBombError:
        return MOST_PIXELS
    except OSError, SyntaxError, ValueError:
        return len(content) // 3 if is_dicom(content) else 0


def as_photo(image: Image.Image | np.ndarray) -> Rgb:
    """Converts a PIL image, or an array of uint8, uint16 or floats from 0 to 1."""
    if isinstance(image, Image.Image):
        return _colours(_upright(lambda: image, "the photo"), "The photo")
    pixels = np.asarray(image)
    if pixels.ndim != 3 or pixels.shape[2] not in (3, 4) or not pixels.size:
        raise DrjaxError(f"A photo must be [height, width, 3] in RGB order, not {pixels.shape}.")
    if pixels.dtype == np.uint16:
        pixels = (pixels >> 8).astype(np.uint8)
    elif pixels.dtype.kind == "f" and 0 <= pixels.min() <= pixels.max() <= 1:
        pixels = np.rint(255 * pixels).astype(np.uint8)
    elif pixels.dtype.kind == "f":
        raise DrjaxError(
            f"A photo of floats must lie from 0 to 1, not from {pixels.min():g} to "
            f"{pixels.max():g}. Divide levels of 0 to 255 by 255."
        )
    elif pixels.dtype != np.uint8:
        raise DrjaxError(f"A photo must be uint8, uint16 or floats up to 1, not {pixels.dtype}.")
    return np.ascontiguousarray(pixels[..., :3])


def encode_png(image: Rgb) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


def open_pages(content: bytes, name: str) -> list[Image.Image]:
    """Returns a file's pages. Smaller ones after the first are its previews, and are left out."""
    places: list[int] = []

    def first() -> Image.Image:
        try:
            image = Image.open(io.BytesIO(content))
        except Image.UnidentifiedImageError as error:
            if content.startswith(_TIFF_STARTS):
                raise ValueError(
                    "it is a damaged TIFF, or has a depth of 64 bits or over four channels"
                ) from error
            raise
        # A camera's JPEG may hold a second view of the same shot.
        count, size = 1 if image.format == "MPO" else getattr(image, "n_frames", 1), image.size
        if count > _MOST_PAGES:
            raise ValueError(f"it has {count} pages, and the limit is {_MOST_PAGES}")
        for place in reversed(range(count)) if count > 1 else ():
            image.seek(place)
            if place and image.width * image.height >= size[0] * size[1]:
                places.insert(0, place)
        return image

    def later(place: int) -> Image.Image:
        image = Image.open(io.BytesIO(content))
        image.seek(place)
        return image

    pages = [_upright(first, name)]
    if len(places) * pages[0].width * pages[0].height > 4 * MOST_PIXELS:
        raise DrjaxError(f"{name} has too many pages of this size. Save a file for each.")
    return pages + [_upright(functools.partial(later, place), name) for place in places]


def _upright(opener: Callable[[], Image.Image], name: str) -> Image.Image:
    """Loads the image, and turns it as a viewer would."""
    try:
        image = _load(opener)
    except Image.DecompressionBombError as error:
        raise DrjaxError(
            f"{name} is over the limit of {MOST_PIXELS / 1e6:.0f} megapixels. Save it smaller."
        ) from error
    except (OSError, SyntaxError, ValueError, EOFError, TypeError) as error:
        is_unknown = isinstance(error, Image.UnidentifiedImageError)
        cause = "not an image, or not of a format that drjax reads" if is_unknown else error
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


def _load(opener: Callable[[], Image.Image]) -> Image.Image:
    """Loads an image of up to `MOST_PIXELS`, which is a little over Pillow's default limit."""

    def load() -> Image.Image:
        image = opener()
        if image.width * image.height > MOST_PIXELS:
            raise Image.DecompressionBombError
        image.load()
        return image

    with contextlib.suppress(Image.DecompressionBombError):
        return load()
    with _PILLOW_SETTING:
        # Pillow refuses twice this setting.
        before, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, MOST_PIXELS // 2
        try:
            return load()
        finally:
            Image.MAX_IMAGE_PIXELS = before


def check_depth(image: Image.Image, name: str) -> None:
    """Refuses 32-bit and floating-point pixels, which have no known range."""
    if image.mode in ("I", "F"):
        raise DrjaxError(f"{name} has pixels of mode {image.mode}. Save it as 8-bit or 16-bit.")


def _colours(image: Image.Image, name: str) -> Rgb:
    check_depth(image, name)
    # Pillow scales 16-bit colour down to 8 bits, but clips 16-bit grey.
    if image.mode.startswith("I;16"):
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
