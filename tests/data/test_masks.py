"""Every marked pixel of a mask gets its class, or the file is refused by name."""

import io
import struct

import cv2
import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from drjax.data.masks import decode_classes, decode_mask
from drjax.errors import DrjaxError
from tests.trees import drawing

PHOTO, PLANES = drawing(2)
NAMES = ("MA", "HE", "EX", "SE", "OD")
INDICES = {index: (name,) for index, name in enumerate(NAMES, 1)}


def encoded(*pages, form="PNG"):
    first, *rest = map(Image.fromarray, pages)
    first.save(file := io.BytesIO(), form, save_all=bool(rest), append_images=rest)
    return file.getvalue()


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("depth", [np.uint8, np.uint16])
def test_a_number_for_each_lesion_marks_them_all(seed, depth):
    mask = drawing(seed)[1][[0, 2]].any(0)
    numbers = ndimage.label(mask, np.ones((3, 3)))[0].astype(depth)
    np.testing.assert_array_equal(decode_mask(encoded(numbers), "x"), mask)


@pytest.mark.parametrize("level", [1, 255])
def test_each_page_is_a_class(level):
    content = encoded(*(PLANES * np.uint8(level)), form="TIFF")
    np.testing.assert_array_equal(
        list(decode_classes(content, "x", NAMES, INDICES).values()), PLANES
    )
    with pytest.raises(DrjaxError, match="has 5 pages"):
        decode_classes(content, "x", NAMES[:4], INDICES)
    with pytest.raises(DrjaxError, match="has 5 pages"):
        decode_mask(content, "x")


def painted():
    photo = PHOTO.copy()
    photo[PLANES[1]] = 0, 255, 0
    return photo


def in_colours(*colours):
    return np.tensordot(PLANES[1 : 1 + len(colours)], np.array(colours), (0, 0)).astype(np.uint8)


@pytest.mark.parametrize(
    ("pixels", "message"),
    [
        (in_colours(100, 255), r"\(100, 255\)"),
        (in_colours(255, 1), r"\(1, 255\)"),
        (in_colours((48, 112, 32), (250, 50, 83)), r"\(#307020, #fa3253\)"),
        (in_colours((255, 0, 0), (0, 255, 0), (0, 0, 255)), "#0000ff, #00ff00, #ff0000"),
        (np.moveaxis(PLANES[:4], 0, -1) * np.uint8(255), "four channels"),
        (painted(), "looks like a photo"),
    ],
)
def test_several_levels_in_the_mask_of_one_class_are_named(pixels, message):
    with pytest.raises(DrjaxError, match=f"(?s)eye.png.*{message}"):
        decode_mask(encoded(pixels), "eye.png")


def test_a_legend_may_give_one_class_several_colours():
    content = encoded(in_colours((48, 112, 32), (250, 50, 83)))
    legend = {"#307020": ("lesion",), "#fa3253": ("lesion",)}
    (mask,) = decode_classes(content, "x", ["lesion"], legend).values()
    np.testing.assert_array_equal(mask, PLANES[1:3].any(0))


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("form", ["PNG", "JPEG"])
def test_a_shrunken_mask_is_cut_at_its_edges(seed, form):
    fine = cv2.GaussianBlur(drawing(seed)[1].any(0).repeat(9, 0).repeat(9, 1) * 255.0, (0, 0), 3)
    soft = cv2.resize((fine > 127) * np.uint8(255), (510, 360), interpolation=cv2.INTER_AREA)
    assert np.mean(decode_mask(encoded(soft, form=form), "x") != (soft > 127)) < 1e-3


def test_a_depth_of_64_bits_is_named():
    pixels = PLANES[0].astype("<i8").tobytes()
    tags = {256: 170, 257: 120, 258: 64, 259: 1, 262: 1, 273: 8, 278: 120, 279: len(pixels), 339: 2}
    table = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    content = (
        struct.pack("<2sHI", b"II", 42, 8 + len(pixels)) + pixels + b"\x09\0" + table + bytes(4)
    )
    with pytest.raises(DrjaxError, match="64 bits"):
        decode_classes(content, "x", NAMES, INDICES)


def test_a_level_outside_the_legend_of_a_single_class_is_refused():
    with pytest.raises(DrjaxError, match="unknown index 2"):
        decode_classes(encoded(in_colours(1, 2)), "x", ["MA"], {0: (), 1: ("MA",)})
