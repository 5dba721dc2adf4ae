"""What annotation tools export and public sets look like, and files that must not go unnoticed."""

import base64
import io
import json

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as rle

from drjax.classes import CLASSES, kind
from drjax.config import DataConfig, LesionFreeConfig
from drjax.data.sources import open_dataset, readable_part
from drjax.errors import DrjaxError
from drjax.prediction import predict_photos
from drjax.preparation import prepare
from tests.helpers import saved
from tests.trees import drawing, save, tiny_config, write_own

NUMBERS = (2, 4, 6)
SPLITS = ("train", "valid", "test")
COLOURS = np.array(
    [(0, 0, 0), (48, 112, 32), (250, 50, 83), (51, 221, 255), (61, 61, 245), (9,) * 3]
)
HEALTHY = DataConfig(lesion_free=LesionFreeConfig(enabled=True))


def indexed(number):
    return np.tensordot(np.arange(1, 6), drawing(number)[1], 1).astype(np.uint8)


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))


def cvat(root, number, split):
    names = zip(("background", *CLASSES), COLOURS, strict=True)
    lines = ["# label:color_rgb:parts:actions", *(f"{n}:{r},{g},{b}::" for n, (r, g, b) in names)]
    write(root / "labelmap.txt", "\n".join(lines))
    write(root / f"ImageSets/Segmentation/{split}.txt", f"eye{number}\n")
    save(drawing(number)[0], root / f"JPEGImages/eye{number}.png")
    save(COLOURS[indexed(number)].astype(np.uint8), root / f"SegmentationClass/eye{number}.png")


def roboflow(root, number, split):
    rows = [f"{index}, {name}" for index, name in enumerate(("background", *CLASSES))]
    write(root / split / "_classes.csv", "\n".join(["Pixel Value, Class", *rows]))
    save(drawing(number)[0], root / f"{split}/eye{number}_jpg.rf.0a1b.bmp")
    save(indexed(number), root / f"{split}/eye{number}_jpg.rf.0a1b_mask.png")


def nnunet(root, number, split):
    labels = {name: index for index, name in enumerate(("background", *CLASSES))}
    write(root / "dataset.json", {"labels": labels, "file_ending": ".png"})
    save(drawing(number)[0], root / f"imagesTr/eye{number}_0000.png")
    save(indexed(number), root / f"labelsTr/eye{number}.png")


def coco(root, number, split):
    save(drawing(number)[0], root / f"images/eye{number}.png")
    runs = [rle.encode(np.asfortranarray(mask)) for mask in drawing(number)[1]]
    content = {
        "images": [{"id": 7, "file_name": f"eye{number}.png", "height": 120, "width": 170}],
        "categories": [{"id": i, "name": name} for i, name in enumerate((*CLASSES, "unused"))],
        "annotations": [
            {"image_id": 7, "category_id": i, "segmentation": r | {"counts": r["counts"].decode()}}
            for i, r in enumerate(runs)
        ],
    }
    write(root / f"annotations/instances_{split}.json", content)


def labelme(root, number, split):
    save(drawing(number)[0], root / f"eye{number}.png")
    shapes = []
    for name, mask in zip(CLASSES, drawing(number)[1], strict=True):
        Image.fromarray(mask).save(file := io.BytesIO(), "PNG")
        patch = base64.b64encode(file.getvalue()).decode()
        corners = [[0, 0], [169, 119]]
        shapes.append({"label": name, "shape_type": "mask", "points": corners, "mask": patch})
    write(root / f"eye{number}.json", {"imagePath": "..\\before renaming.png", "shapes": shapes})


def indexed_under(photos, masks):
    def layout(root, number, split):
        write(root / "dataset.toml", f"classes = {list(CLASSES)}")
        save(drawing(number)[0], root / photos.format(number, split))
        save(indexed(number), root / masks.format(number, split))

    return layout


def by_class(photo, mask, names=CLASSES):
    def layout(root, number, split):
        save(drawing(number)[0], root / photo.format(number))
        for name, plane in zip(names, drawing(number)[1], strict=True):
            save(plane, root / mask.format(number, name))

    return layout


def numbered_parts(root, number, split):
    save(drawing(number)[0], root / f"images/eye{number}.png")
    for name, plane in zip(CLASSES, drawing(number)[1], strict=True):
        for part in (0, 1):
            save(
                plane & (np.arange(170) % 2 == part), root / f"masks/eye{number}-{name}-{part}.png"
            )


FGADR = ("Microaneurysms", "Hemohedge", "HardExudate", "SoftExudate", "OpticDisc")
LAYOUTS = {
    "cvat": (cvat, True),
    "roboflow": (roboflow, True),
    "coco": (coco, True),
    "annotation": (indexed_under("{1}/image/eye{0}.png", "{1}/annotation/eye{0}.png"), True),
    "nnunet": (nnunet, False),
    "labelme": (labelme, False),
    "label suffix": (indexed_under("images/eye{0}.png", "gt/eye{0}_label.png"), False),
    "one named folder": (indexed_under("images/eye{0}.png", "lesion_masks/eye{0}.png"), False),
    "fgadr": (by_class("Original_Images/eye{}.png", "{1}_Masks/eye{0}.png", FGADR), False),
    "e-ophtha": (by_class("EX/E{0}/eye{0}.png", "Annotation_{1}/E{0}/eye{0}_{1}.png"), False),
    "class folders": (by_class("images/eye{}.png", "{1}/eye{0}.png"), False),
    "class folders beside photos": (by_class("eye{}.bmp", "{1}/eye{0}.png"), False),
    "a zip's top folder": (by_class("DR_labels/eye{}.bmp", "DR_labels/masks/eye{}_{}.png"), False),
    "ground truth": (by_class("images/eye{}.png", "Ground Truth/eye{}_{}.png"), False),
    "by photo": (by_class("images/eye{}.png", "masks/eye{}/{}.png"), False),
    "beside": (by_class("eye{}.bmp", "eye{}_{}.png"), False),
    "numbered": (numbered_parts, False),
}


@pytest.mark.parametrize(("layout", "has_splits"), LAYOUTS.values(), ids=LAYOUTS)
def test_each_layout_gives_the_drawn_masks_and_uses_every_file(tmp_path, layout, has_splits):
    for number, split in zip(NUMBERS, SPLITS, strict=True):
        layout(tmp_path, number, split)
    dataset = open_dataset(tmp_path)
    assert (tuple(map(kind, dataset.classes)), dataset.unused) == (CLASSES, [])
    samples = sorted(dataset.samples, key=lambda sample: sample.name)
    for number, sample in zip(NUMBERS, samples, strict=True):
        np.testing.assert_array_equal(sample.read()[1], drawing(number)[1])
    splits = ["train", "validation", "test"] if has_splits else ["unsplit"] * 3
    assert [sample.split for sample in samples] == splits


def with_coco(root, *outlines, **image):
    save(drawing(1)[0], root / "eye.png")
    annotations = [{"image_id": 1, "category_id": 3, "segmentation": each} for each in outlines]
    images = [{"id": 1, "file_name": "eye.png"} | image]
    categories = [{"id": 3, "name": "EX"}]
    write(
        root / "all.json", {"images": images, "annotations": annotations, "categories": categories}
    )
    return root


def test_coco_polygons_cover_their_pixels_and_a_sliver_keeps_one(tmp_path):
    with_coco(tmp_path, [[10, 20, 14, 20, 14, 23, 10, 23]], [[50.1, 60.1, 50.3, 60.1, 50.2, 60.3]])
    save(drawing(2)[0], tmp_path / "never_opened.png")
    dataset, expected = open_dataset(tmp_path), np.zeros((1, 120, 170), bool)
    expected[0, 20:23, 10:14] = expected[0, 60, 50] = True
    (sample,) = dataset.samples
    np.testing.assert_array_equal(sample.read()[1], expected)
    assert dataset.unused == [str(tmp_path / "never_opened.png")]


@pytest.mark.parametrize(
    ("outline", "image", "message"),
    [
        ([], {}, "has only a box"),
        ([[900, 900, 950, 900, 950, 950]], {}, "outside the photo"),
        ([[1, 1, 5, 1, 5, 5]], {"height": 170, "width": 120}, "is 120x170, but its photo"),
        ([[1, 1, 5, 1, 5, 5]], {"file_name": "gone.png"}, "marks gone.png, which is not there"),
        ([[1, 1, 5, 1, 5, 5]], {"id": 2}, "unknown image"),
        ({"size": [120, 170], "counts": [99999, 5]}, {}, "can't be drawn"),
    ],
)
def test_a_faulty_coco_file_names_the_cause(tmp_path, outline, image, message):
    with pytest.raises(DrjaxError, match=message):
        open_dataset(with_coco(tmp_path, outline, **image))


def test_labelme_shapes_are_read_even_where_healthy_folders_are_allowed(tmp_path):
    save(drawing(1)[0], tmp_path / "eye.png")
    shapes = [
        ("EX", "polygon", [[10, 20], [14, 20], [14, 23], [10, 23]]),
        ("HE", "rectangle", [[69, 49], [60, 40]]),
        ("_background_", "rectangle", [[60, 40], [69, 41]]),
        ("SE", "circle", [[100, 60], [100, 80]]),
    ]
    keys = "label", "shape_type", "points"
    write(tmp_path / "eye.json", {"shapes": [dict(zip(keys, s, strict=True)) for s in shapes]})
    (sample,) = open_dataset(tmp_path, HEALTHY).samples
    assert sample.pixels == (80, 20, pytest.approx(np.pi * 20.5**2, rel=0.02))


def test_e_ophthas_photos_of_one_class_are_not_annotated_for_the_other(tmp_path):
    for number, name in ((1, "MA"), (2, "EX")):
        top = tmp_path / f"e_optha_{name}"
        save(drawing(number)[0], top / f"{name}/E{number}/eye{number}.jpg")
        save(drawing(number + 2)[0], top / f"healthy/E{number + 2}/eye{number + 2}.jpg")
        save(drawing(number)[1][0], top / f"Annotation_{name}/E{number}/eye{number}.png")
    samples = sorted(open_dataset(tmp_path).samples, key=lambda sample: sample.patient)
    assert [sample.annotated for sample in samples] == [(True, False), (False, True)] * 2


@pytest.mark.parametrize("declared", ["", 'classes = ["MA", "drusen"]'])
def test_a_folders_name_is_its_class_though_drjax_does_not_know_it(tmp_path, declared):
    write_own(tmp_path, [2], ("MA", "drusen", None, None, None), mask="{1}_masks/{0}.png")
    write(tmp_path / "Dataset.toml", declared)
    dataset = open_dataset(tmp_path)
    assert dataset.classes == ("MA", "drusen")
    np.testing.assert_array_equal(dataset.samples[0].read()[1], drawing(2)[1][:2])
    write(tmp_path / "Dataset.toml", 'classes = ["MA"]')
    with pytest.raises(DrjaxError, match=r"is of the class drusen, which dataset\.toml lacks"):
        open_dataset(tmp_path)


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("B/expert/eye2.png", None),
        ("B/expert/eye2/MA.png", None),
        ("B/images/eye2.roi", "?"),
        ("B/annotations.xml", '<image name="images/eye2.png"><polygon/></image>'),
        ("B/coco.json", '{"images": [{"file_name": "eye2.png"'),
    ],
)
def test_a_photo_that_an_unread_file_may_mark_is_not_taken_for_healthy(tmp_path, file, content):
    write_own(tmp_path / "A", [1])
    save(drawing(2)[1][4], tmp_path / "B/masks/OD/eye2.png")
    save(drawing(2)[0], tmp_path / "B/images/eye2.png")
    write(tmp_path / file, content) if content else save(drawing(2)[1][0], tmp_path / file)
    with pytest.raises(DrjaxError, match=r"may mark B/images/eye2\.png"):
        open_dataset(tmp_path)
    if content:
        (tmp_path / "B/masks/OD/eye2.png").unlink()
        with pytest.raises(DrjaxError, match=r"may mark images/eye2\.png"):
            open_dataset(tmp_path / "B", HEALTHY)
    write(tmp_path / "dataset.toml", f"ignore = ['{file}']")
    assert open_dataset(tmp_path).unused == []


def test_prepare_names_every_unused_file_and_says_that_it_splits_by_photo(tmp_path):
    root = write_own(tmp_path / "set", [1, 2])
    save(drawing(1)[1][0], root / "vessels/eye1.png")
    write(root / "notes.txt", "")
    survey = prepare(root, config=tiny_config(), out=tmp_path / "out")
    assert survey["unused_files"] == [str(root / "notes.txt"), str(root / "vessels/eye1.png")]
    assert survey["by_photo"]


def test_a_refusal_shows_what_was_found_and_what_to_move(tmp_path):
    write_own(tmp_path, [1], ("drusen", None, None, None, None), "images/{}.jpg", "{1}/{0}.png")
    with pytest.raises(DrjaxError) as refusal:
        open_dataset(tmp_path)
    assert "It has drusen/ (1 .png), images/ (1 .jpg)." in str(refusal.value)
    assert str(refusal.value).endswith("move it and its like into masks/drusen/.")


def test_predicts_masks_are_not_taken_for_annotations(tmp_path):
    save(drawing(1)[0], tmp_path / "clinic/images/eye.png")
    predict_photos(tmp_path / "clinic", tmp_path / "clinic", model=saved(tmp_path / "model"))
    with pytest.raises(DrjaxError, match=r"results of drjax predict.*copy them into NEW/masks"):
        open_dataset(tmp_path / "clinic")


def test_a_legend_gives_levels_and_colours_their_classes(tmp_path):
    save(drawing(2)[0], tmp_path / "images/grey.png")
    save(drawing(4)[0], tmp_path / "images/colour.png")
    save(indexed(2) * np.uint8(50), tmp_path / "masks/grey.png")
    save(COLOURS[indexed(4)].astype(np.uint8), tmp_path / "masks/colour.png")
    write(tmp_path / "dataset.toml", f"classes = {list(CLASSES)}")
    colour, grey = readable_part([tmp_path, "synthetic"], None).problems
    assert "unknown colour #090909, #307020" in colour
    assert "unknown index 50, 100" in grey
    lines = [
        f'"#{bytes(list(c)).hex().upper()}" = "{n}"'
        for n, c in zip(CLASSES, COLOURS[1:], strict=True)
    ]
    lines += [f'{50 * index} = "{name}"' for index, name in enumerate(CLASSES, 1)]
    write(tmp_path / "dataset.toml", "\n".join(["[legend]", *lines]))
    for number, sample in zip((4, 2), open_dataset(tmp_path).samples, strict=True):
        np.testing.assert_array_equal(sample.read()[1], drawing(number)[1])


def test_an_index_that_changes_its_colour_from_file_to_file_is_refused(tmp_path):
    for number, order in ((2, [0, 1, 2, 3, 4, 5]), (4, [0, 2, 1, 3, 4, 5])):
        mask = Image.fromarray(indexed(number))
        mask.putpalette(COLOURS[order].astype(np.uint8).tobytes())
        save(mask, tmp_path / f"masks/eye{number}.png")
        save(drawing(number)[0], tmp_path / f"images/eye{number}.png")
    write(tmp_path / "dataset.toml", f"classes = {list(CLASSES)}")
    with pytest.raises(DrjaxError, match=r"has the colour #fa3253 at index 1, and .* at 2"):
        open_dataset(tmp_path)


@pytest.mark.parametrize(
    "text",
    [
        "photo,Patient-ID,set\neye1,7,train\neye2,n/a,train\neye3,N/A,test",
        "Image ID;Patient No.;subset\neye1;7;Training\neye2;-;train\neye3;-;Test",
        "sep=,\nphoto,case_id,split\neye1,7,train\neye2,,train\neye3,#N/A,test",
        'Graded photos; 2024,,,\n,,,\nphoto,patient,split,\n"eye1", "7",train\n'
        "eye2,?,train\neye3,?,test",
        "photo\tcase_id\tpatient_id\tsplit\neye1\t1\t7\ttrain\neye2\t2\t\ttrain\neye3\t2\t\ttest",
    ],
)
def test_a_manifest_as_people_type_it(tmp_path, text):
    write(write_own(tmp_path, [1, 2, 3]) / "Manifest.csv", text)
    found = [(s.name, s.patient, s.split) for s in open_dataset(tmp_path).samples]
    assert found == [
        ("eye3.png", "", "test"),
        ("eye1.png", "7", "train"),
        ("eye2.png", "", "train"),
    ]


def test_prepare_shows_every_bad_row(tmp_path):
    write(write_own(tmp_path, [1]) / "list.csv", "\n".join(["photo", *map(str, range(20))]))
    with pytest.raises(DrjaxError, match="line 21") as refusal:
        prepare(tmp_path / "list.csv", config=tiny_config(), out=tmp_path / "out")
    assert str(refusal.value).count("doesn't exist") == 20
