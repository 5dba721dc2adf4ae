"""Decodes a DICOM photo's pixels. The other tags, which name the patient, are never read out."""

import io

import numpy as np
from jaxtyping import UInt8

from drjax.errors import DrjaxError, missing_extra


def is_dicom(content: bytes) -> bool:
    """Knows the usual preamble, and a file that starts with a tag of the group 2 or 8."""
    is_bare = content[:2] in (b"\2\0", b"\10\0") and content[3:4] == b"\0"
    return content[128:132] == b"DICM" or is_bare


def decode_dicom(
    content: bytes, name: str, most_pixels: int
) -> UInt8[np.ndarray, "height width 3"]:
    try:
        import pydicom
    except ImportError as error:
        raise missing_extra(f"{name} is DICOM, which", "dicom") from error
    try:
        file = pydicom.dcmread(io.BytesIO(content), force=True)
        if "PixelData" not in file:
            raise ValueError("it holds no picture")
        if file.Rows * file.Columns > most_pixels:
            raise ValueError(f"it is over the limit of {most_pixels / 1e6:.0f} megapixels")
        if int(file.get("NumberOfFrames") or 1) > 1:
            raise ValueError("it holds several frames")
        if "TransferSyntaxUID" not in file.file_meta:
            file.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian
        syntax = file.file_meta.TransferSyntaxUID
        if not pydicom.pixels.get_decoder(syntax).is_available:
            raise missing_extra(f"{name} is in {syntax.name}. Its decoder, python-gdcm,", "dicom")
        # pydicom turns YBR into RGB.
        pixels, bits = file.pixel_array, file.BitsStored
        if file.PhotometricInterpretation == "PALETTE COLOR":
            pixels = pydicom.pixels.apply_color_lut(pixels, file)[..., :3]
            bits = 16 if pixels.max() > 255 else 8
    except DrjaxError:
        raise
    except Exception as error:  # pydicom and its decoders share no type of error.
        cause = " ".join(str(error).split())[:300].rstrip(".:")
        raise DrjaxError(f"Can't read {name}: {cause}. Replace or remove that file.") from error
    levels = np.atleast_3d(pixels >> max(bits - 8, 0))
    return np.broadcast_to(levels, (file.Rows, file.Columns, 3)).astype(np.uint8)
