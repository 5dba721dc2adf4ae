"""Decodes photos, as a viewer shows them."""

import contextlib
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
from drjax.errors import DrjaxError, missing_extra

Size = tuple[int, int]
Rgb = UInt8[np.ndarray, "height width 3"]
Masks = Bool[np.ndarray, "classes height width"]
# How much of each pixel a mask covers, from 0 to 255.
Coverage = UInt8[np.ndarray, "classes height width"]
_HALF_COVERED = 128

SUFFIXES = (".jpg", ".jpeg", ".png", ".tif", ".tiff", ".bmp", ".dcm", ".dicom")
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
    if _is_dicom(content):
        return _decode_dicom(content, name)
    return _colours(open_image(content, name), name)


def pixel_count(content: bytes) -> int:
    """Counts pixels from the header alone. It guesses for DICOM, and gives 0 for a damaged file."""
    try:
        return math.prod(Image.open(io.BytesIO(content)).size)
    except Image.DecompressionBombError:
        return MOST_PIXELS
    except (OSError, SyntaxError, ValueError):
        return len(content) // 3 if _is_dicom(content) else 0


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
    """Loads the image, and turns it as a viewer would."""
    try:
        image = _load(opener)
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


def _is_dicom(content: bytes) -> bool:
    return content[128:132] == b"DICM"


def _decode_dicom(content: bytes, name: str) -> Rgb:
    """Decodes the pixels alone. The other tags, which name the patient, are never read out."""
    try:
        import pydicom
    except ImportError as error:
        raise missing_extra(f"{name} is DICOM, which", "dicom") from error
    try:
        file = pydicom.dcmread(io.BytesIO(content))
        if file.Rows * file.Columns > MOST_PIXELS:
            raise ValueError(f"it is over the limit of {MOST_PIXELS / 1e6:.0f} megapixels")
        if int(file.get("NumberOfFrames") or 1) > 1:
            raise ValueError("it holds several frames")
        # pydicom turns YBR into RGB.
        pixels = file.pixel_array >> max(file.BitsStored - 8, 0)
    except Exception as error:  # pydicom and its decoders share no type of error.
        cause = str(error).splitlines()[0].rstrip(".:")
        raise DrjaxError(f"Can't read {name}: {cause}. Replace or remove that file.") from error
    return np.broadcast_to(np.atleast_3d(pixels), (file.Rows, file.Columns, 3)).astype(np.uint8)
