"""The pixels of a DICOM photo. Its other tags are never read out."""

import io

import numpy as np
from jaxtyping import UInt8

from drjax.errors import DrjaxError, missing_extra


def is_dicom(content: bytes) -> bool:
    return content[128:132] == b"DICM"


def decode(content: bytes, name: str, most_pixels: int) -> UInt8[np.ndarray, "height width 3"]:
    try:
        import pydicom
    except ImportError as error:
        raise missing_extra(f"{name} is DICOM, which", "dicom") from error
    try:
        file = pydicom.dcmread(io.BytesIO(content))
        if file.Rows * file.Columns > most_pixels:
            raise ValueError(f"it is over the limit of {most_pixels / 1e6:.0f} megapixels")
        if int(file.get("NumberOfFrames") or 1) > 1:
            raise ValueError("it holds several frames")
        # pydicom turns YBR into RGB.
        pixels = file.pixel_array >> max(file.BitsStored - 8, 0)
    except Exception as error:  # pydicom and its decoders share no type of error.
        cause = str(error).splitlines()[0].rstrip(".:")
        raise DrjaxError(f"Can't read {name}: {cause}. Replace or remove that file.") from error
    return np.broadcast_to(np.atleast_3d(pixels), (file.Rows, file.Columns, 3)).astype(np.uint8)
