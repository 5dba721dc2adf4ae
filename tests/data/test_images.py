import io

import cv2
import numpy as np
import pytest
from PIL import Image, ImageFilter, ImageOps

from drjax.data.images import decode_photo
from drjax.data.masks import decode_mask
from drjax.errors import DrjaxError
from tests.trees import drawing, red_palette, save_dicom

ROWS, COLUMNS = np.ogrid[:60, :80]
SHAPE = np.hypot(ROWS - 25, COLUMNS - 30) < 14
ZERO, FULL = np.zeros(SHAPE.shape, np.uint8), SHAPE.astype(np.uint8) * 255


def encoded(image, kind="PNG", **options):
    buffer = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(
        buffer, kind, **options
    )
    return buffer.getvalue()


MASK_FORMS = {
    "red palette": red_palette(SHAPE),
    "1-bit": SHAPE,
    "0/1": SHAPE.astype(np.uint8),
    "0/255": FULL,
    "16-bit": SHAPE.astype(np.uint16) * 65535,
    "red RGB": np.dstack([FULL, ZERO, ZERO]),
    "opaque RGBA": np.dstack([FULL, ZERO, ZERO, ~ZERO]),
    "white on transparent": np.dstack([~ZERO, ~ZERO, ~ZERO, FULL]),
    "black on transparent": np.dstack([ZERO, ZERO, ZERO, FULL]),
}


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
@pytest.mark.parametrize("form", MASK_FORMS)
def test_every_form_of_a_mask_is_the_same_mask(form, kind):
    content = encoded(MASK_FORMS[form], kind)
    np.testing.assert_array_equal(decode_mask(content, "m"), SHAPE)


@pytest.mark.parametrize(
    "content",
    [
        encoded(FULL, "JPEG", quality=60),
        encoded(MASK_FORMS["red RGB"], "JPEG", quality=75),
        encoded(Image.fromarray(FULL).filter(ImageFilter.GaussianBlur(0.8))),
    ],
    ids=["grey JPEG", "red JPEG", "anti-aliased"],
)
def test_lossy_masks_gain_no_specks_and_do_not_grow(content):
    mask = decode_mask(content, "m")
    assert not mask[np.hypot(ROWS - 25, COLUMNS - 30) > 15].any()
    assert abs(int(mask.sum()) - SHAPE.sum()) < 0.03 * SHAPE.sum()


def test_an_empty_mask_is_empty_and_a_full_one_is_an_error():
    assert not decode_mask(encoded(ZERO), "m").any()
    with pytest.raises(DrjaxError, match=r"white\.png marks the whole frame"):
        decode_mask(encoded(~ZERO), "white.png")


def test_exif_orientation_is_applied():
    image, exif = drawing(1)[0], Image.Exif()
    exif[0x0112] = 6
    np.testing.assert_array_equal(decode_photo(encoded(np.rot90(image), exif=exif), "p"), image)


def test_a_16_bit_grey_photo_is_not_burnt_out():
    levels = np.array([[0, 100 * 257, 65535]], np.uint16)
    assert decode_photo(encoded(levels), "p")[0, :, 1].tolist() == [0, 100, 255]


@pytest.mark.parametrize("length", [0, 900])
def test_a_truncated_photo_is_named(length):
    with pytest.raises(DrjaxError, match=r"Can't read eye\.jpg"):
        decode_photo(encoded(drawing(1)[0], "JPEG")[:length], "eye.jpg")


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("form", ["PNG", "TIFF", "JPEG"])
def test_every_orientation_is_applied_as_pillow_applies_it(orientation, form):
    exif, file = Image.Exif(), io.BytesIO()
    exif[0x0112] = orientation
    pixels = np.random.default_rng(0).integers(256, size=(5, 9, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(file, form, exif=exif)
    expected = ImageOps.exif_transpose(Image.open(file))
    np.testing.assert_array_equal(decode_photo(file.getvalue(), "eye"), expected)


def test_a_mask_of_several_indices_or_on_white_is_not_taken_for_one_class():
    line = np.eye(60, 80, dtype=np.uint8)
    coloured = Image.fromarray(np.maximum(SHAPE, 2 * line))
    coloured.putpalette([0, 0, 0, 0, 0, 255, 0, 255, 0])
    for mask in (SHAPE * np.uint8(3) + line, np.maximum(SHAPE, 255 * line), coloured):
        with pytest.raises(DrjaxError, match="several class indices"):
            decode_mask(encoded(mask), "m")
    with pytest.raises(DrjaxError, match="background must be black"):
        decode_mask(encoded(~np.eye(60, 80, dtype=bool)), "m")


@pytest.mark.parametrize(("colours", "bits"), [("RGB", 8), ("YBR_FULL", 8), ("RGB", 12)])
def test_dicom_gives_the_plain_photo(tmp_path, colours, bits):
    save_dicom(drawing(1)[0], tmp_path / "eye.dcm", colours, bits)
    content = (tmp_path / "eye.dcm").read_bytes()
    np.testing.assert_allclose(decode_photo(content, "eye").astype(int), drawing(1)[0], atol=1)
    with pytest.raises(DrjaxError, match=r"Can't read eye\.dcm"):
        decode_photo(content[:2000], "eye.dcm")


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_16_bit_colour_gives_the_plain_photo(suffix):
    content = cv2.imencode(suffix, drawing(1)[0][..., ::-1].astype(np.uint16) * 257)[1].tobytes()
    np.testing.assert_array_equal(decode_photo(content, "eye"), drawing(1)[0])


def test_over_200_megapixels_is_refused_from_the_header():
    content = bytearray(encoded(drawing(1)[0], "BMP"))
    content[18:26] = np.array([15_000, 13_400], "<i4").tobytes()
    with pytest.raises(DrjaxError, match=r"huge\.bmp is over the limit of 200 megapixels"):
        decode_photo(bytes(content), "huge.bmp")


@pytest.mark.parametrize("colours", [[0, 0, 0, 0, 0, 0], [255, 255, 255, 255, 0, 0]])
def test_a_palettes_transparent_entry_is_background(colours):
    image = Image.fromarray(SHAPE.astype(np.uint8))
    image.putpalette(colours)
    np.testing.assert_array_equal(decode_mask(encoded(image, transparency=0), "m"), SHAPE)


def test_a_16_bit_colour_mask_is_never_taken_for_empty():
    def mask(level):
        pixels = np.dstack([SHAPE.astype(np.uint16) * level] * 3)
        return decode_mask(cv2.imencode(".png", pixels)[1].tobytes(), "m.png")

    np.testing.assert_array_equal(mask(65535), SHAPE)
    assert not mask(0).any()
    with pytest.raises(DrjaxError, match=r"m\.png is 16-bit colour"):
        mask(255)


@pytest.mark.parametrize("exif", [b"Exif\0\0II*\0", b"Exif\0\0garbage!garbage"])
def test_damaged_exif_is_no_orientation(exif):
    photo = drawing(1)[0]
    plain, odd = (encoded(photo, "JPEG", dpi=(72, 72), exif=tags) for tags in (b"", exif))
    np.testing.assert_array_equal(decode_photo(odd, "p"), decode_photo(plain, "p"))


def test_a_floating_point_photo_is_refused():
    with pytest.raises(DrjaxError, match=r"p\.tif has pixels of mode F"):
        decode_photo(encoded(SHAPE.astype(np.float32), "TIFF"), "p.tif")


def dicom_file(tmp_path):
    save_dicom(drawing(1)[0], tmp_path / "eye.dcm")
    return pytest.importorskip("pydicom").dcmread(tmp_path / "eye.dcm")


@pytest.mark.parametrize("syntax", ["JPEGLosslessProcess14_1", "JPEGLSLossless"])
def test_dicom_in_lossless_jpeg_gives_the_plain_photo(tmp_path, syntax):
    gdcm = pytest.importorskip("gdcm")
    reader, change, writer = (
        gdcm.ImageReader(),
        gdcm.ImageChangeTransferSyntax(),
        gdcm.ImageWriter(),
    )
    reader.SetFileName(dicom_file(tmp_path).filename)
    assert reader.Read()
    change.SetTransferSyntax(gdcm.TransferSyntax(getattr(gdcm.TransferSyntax, syntax)))
    change.SetInput(reader.GetImage())
    assert change.Change()
    writer.SetFileName(str(tmp_path / "packed"))
    writer.SetFile(reader.GetFile())
    writer.SetImage(change.GetOutput())
    assert writer.Write()
    content = (tmp_path / "packed").read_bytes()
    assert len(content) < drawing(1)[0].size
    np.testing.assert_array_equal(decode_photo(content, "packed"), drawing(1)[0])


def test_dicom_without_a_preamble_or_with_a_palette_is_read(tmp_path):
    file, image = dicom_file(tmp_path), Image.fromarray(drawing(1)[0]).quantize()
    file.set_pixel_data(np.asarray(image), "PALETTE COLOR", 8)
    palette = np.reshape(image.getpalette(), (-1, 3)).astype("<u2") * 257
    for colour, levels in zip(("Red", "Green", "Blue"), palette.T, strict=True):
        file.add_new(f"{colour}PaletteColorLookupTableDescriptor", "US", [len(levels), 0, 16])
        file.add_new(f"{colour}PaletteColorLookupTableData", "OW", levels.tobytes())
    del file.file_meta
    file.preamble = None
    file.save_as(bare := io.BytesIO(), implicit_vr=True, little_endian=True)
    np.testing.assert_array_equal(decode_photo(bare.getvalue(), "x"), image.convert("RGB"))
