"""A user's own data set: each layout and manifest must give the same photos and masks."""

import shutil
import zipfile

import numpy as np
import pytest
from PIL import Image

from drjax.classes import CLASSES
from drjax.config import DataConfig, LesionFreeConfig, SplitConfig
from drjax.data import listing
from drjax.data.cache import framed
from drjax.data.framing import Framing, TypicalPhoto
from drjax.data.retina import find_retina
from drjax.data.sources import open_dataset
from drjax.data.splits import divide
from drjax.errors import DrjaxError
from tests.trees import drawing, save, save_dicom, write_own

NUMBERS = (1, 2, 12)


def assert_holds_the_drawings(source, numbers=NUMBERS):
    dataset = open_dataset(source)
    assert (dataset.classes, len(dataset.samples)) == (CLASSES, len(numbers))
    for sample in dataset.samples:
        image, planes = drawing(int(sample.name.split("eye")[1].split(".")[0]))
        np.testing.assert_array_equal(sample.read_image(), image)
        np.testing.assert_array_equal(sample.read()[1], planes)
    return dataset


@pytest.mark.parametrize(
    ("photo", "mask", "split"),
    [
        ("images/{}.png", "masks/{1}/{0}.png", "unsplit"),
        ("Images/{}.PNG", "Masks/{0}_{1}.tif", "unsplit"),
        ("{}.bmp", "masks/{1}/{0}_{1}.png", "unsplit"),
        ("clínica 1/images/{}.png", "clínica 1/masks/{0}_{1}_mask.png", "unsplit"),
        ("train/images/{}.png", "train/masks/{1}/{0}.png", "train"),
        ("images/valid/{}.png", "masks/valid/{1}/{0}.png", "validation"),
        ("images/test/{}.png", "masks/{1}/test/{0}.png", "test"),
        ("images/test/{}.png", "masks/{1}/{0}.png", "test"),
        ("train/image/{}.png", "train/label/{1}/{0}.tif", "train"),
        ("valid/image/{}.png", "valid/segmentation label/{1}/{0}.tif", "validation"),
    ],
)
def test_folder_layouts(tmp_path, photo, mask, split):
    root = write_own(tmp_path / "set", NUMBERS, photo=photo, mask=mask)
    for junk in (".DS_Store", "._eye1.png", "Thumbs.db"):
        (root / photo.format("x")).with_name(junk).write_bytes(b"junk")
    samples = assert_holds_the_drawings(root).samples
    assert {sample.split for sample in samples} == {split}
    assert (
        open_dataset(shutil.make_archive(tmp_path / "z", "zip", tmp_path, "set")).samples == samples
    )


def write_indexed(root, palette=False):
    for number in NUMBERS:
        image, planes = drawing(number)
        indices = Image.fromarray((planes[::-1].T @ np.arange(1, 6)).T.astype(np.uint8))
        if palette:
            indices.putpalette(list(range(200, 218)))
        save(image, root / f"images/eye{number}.png")
        save(indices, root / f"masks/eye{number}.png")
    return root


@pytest.mark.parametrize("palette", [False, True])
def test_indexed_masks_need_their_class_list(tmp_path, palette):
    with pytest.raises(DrjaxError, match=r"names no class.*dataset\.toml"):
        open_dataset(write_indexed(tmp_path, palette))
    (tmp_path / "dataset.toml").write_text('classes = ["background", "OD", "SE", "EX", "HE", "MA"]')
    assert_holds_the_drawings(tmp_path)
    (tmp_path / "dataset.toml").write_text('classes = ["OD", "SE", "EX", "HE"]')
    with pytest.raises(DrjaxError, match=r"eye1\.png has the unknown index 5"):
        open_dataset(tmp_path)


def manifest_rows(root):
    def cell(number, name):
        path = f"masks/{name}/eye{number}.png"
        return path if (root / path).exists() else ""

    rows = [["photo", *CLASSES, "split", "patient", "age"]]
    for number, split, patient in zip(NUMBERS, ("train", "train", "test"), "aab", strict=True):
        masks = [cell(number, name) for name in CLASSES]
        rows.append([f"images/eye{number}.png", *masks, split, patient, "61"])
    return rows


def test_a_manifest_as_excel_saves_it_is_the_clean_one(tmp_path):
    rows = manifest_rows(write_own(tmp_path, NUMBERS))
    (tmp_path / "clean.csv").write_text("\n".join(map(",".join, rows)))
    samples = assert_holds_the_drawings(tmp_path / "clean.csv").samples
    assert [(r.split, r.patient) for r in samples] == [("test", "b"), *[("train", "a")] * 2]
    lines = [" ;".join(row).swapcase().replace("/", "\\") for row in rows]
    (tmp_path / "Excel.CSV").write_text("\r\n;;;\r\n".join([*lines, ""]), "utf-8-sig", newline="")
    assert open_dataset(tmp_path / "Excel.CSV").samples == samples
    # Found on its own, and with the folders' masks.
    short = [f"{row[0].removeprefix('images/')[:-4]},{row[6]},{row[7]}" for row in rows[1:]]
    (tmp_path / "manifest.csv").write_text("\n".join(["Image,Split,Patient ID", *short]))
    assert open_dataset(tmp_path).samples == samples


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("name,MA\na,b", "no column named photo"),
        ("photo,MA\n", "a row for each photo"),
        ("photo\nœil.png".encode("cp1252"), "CSV UTF-8"),
        ("photo,MA\nimages/eye1.png,gone.png", "line 2: the mask 'gone.png' doesn't exist"),
        ("photo,split\n\neye1,tarin", "line 3: the split 'tarin'"),
        ("photo\neye1\nimages/eye1.png", "line 3: images/eye1.png is listed twice"),
        ("photo,split\neye1,train\neye2,", r"eye2\.png is in no split"),
        ("photo,split,patient\neye1,train,7\neye2,test,7", "are of one patient"),
        ("photo,ungraded\neye1,drusen", "ungraded class 'drusen'"),
        ("photo,../x\neye1,masks/MA/eye1.png", "can't name a class"),
    ],
)
def test_a_faulty_manifest_names_the_cause(tmp_path, content, message):
    file = write_own(tmp_path, NUMBERS) / "list.csv"
    file.write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(DrjaxError, match=message):
        open_dataset(file)


def test_classes_are_ungraded_for_the_set_or_a_photo_and_a_missing_disc_is_never_absent(tmp_path):
    write_own(tmp_path, (1, 2))
    (tmp_path / "masks/OD/eye1.png").unlink()
    (tmp_path / "dataset.toml").write_text('ungraded = ["EX"]')
    (tmp_path / "manifest.csv").write_text('photo,ungraded\neye1,\neye2,"ma, SE"')
    dataset = open_dataset(tmp_path)
    assert dataset.classes == ("MA", "HE", "SE", "OD")
    assert [r.annotated for r in dataset.samples] == [(1, 1, 1, 0), (0, 1, 0, 1)]
    assert dataset.samples[1].read()[1].any((1, 2)).tolist() == [0, 1, 0, 1]
    frames = framed(dataset, Framing("retina", 0.1))
    assert [r.annotated for r in frames] == [r.annotated for r in dataset.samples]


def test_sources_with_other_classes_are_aligned(tmp_path, shared_idrid, shared_healthy):
    write_own(tmp_path, [20], names=("drusen", "Haemorrhages", None, None, None))
    dataset = open_dataset(
        [tmp_path, shared_idrid, shared_healthy],
        DataConfig(lesion_free=LesionFreeConfig(enabled=True)),
    )
    assert dataset.classes == (*CLASSES, "drusen")
    graded = {sample.name: sample.annotated for sample in dataset.samples}
    assert graded["eye20.png"] == (0, 1, 0, 0, 0, 1)
    assert graded["IDRiD_01.jpg"] == (1, 1, 1, 1, 1, 0)
    assert graded["healthy_0.png"] == (1, 1, 1, 1, 0, 1)
    planes = next(r for r in dataset.samples if r.name == "eye20.png").read()[1]
    np.testing.assert_array_equal(planes[[5, 1]], drawing(20)[1][:2])


def test_a_mask_is_paired_by_its_whole_name_and_its_folder(tmp_path):
    for patient, number in (("ann", 1), ("bob", 2)):
        write_own(
            tmp_path,
            [number],
            photo=f"images/{patient}/left.png",
            mask=f"masks/{patient}/left_{{1}}.png",
        )
    dataset = open_dataset(tmp_path)
    assert [(r.name, r.patient) for r in dataset.samples] == [
        ("ann/left.png", "ann"),
        ("bob/left.png", "bob"),
    ]
    np.testing.assert_array_equal(dataset.samples[1].read()[1], drawing(2)[1])
    save(drawing(1)[1][0], tmp_path / "masks/ann/MA/left_2.png")
    save(drawing(1)[1][0], tmp_path / "masks/left_MA.png")
    with pytest.raises(DrjaxError, match=r"(?s)left_2\.png has no photo.*could be the mask of"):
        open_dataset(tmp_path)


def test_a_split_without_masks_does_not_pass_for_healthy_eyes(tmp_path):
    write_own(tmp_path, NUMBERS, photo="train/images/{}.png", mask="train/masks/{0}_{1}.png")
    save(drawing(5)[0], tmp_path / "test/images/eye5.png")
    assert_holds_the_drawings(tmp_path)


@pytest.fixture(scope="module")
def paired_eyes(tmp_path_factory):
    """Ten patients, and a smaller JPEG copy of the first photo under another name."""
    root = tmp_path_factory.mktemp("eyes")
    for number in range(20):
        stem = f"p{number // 2}_{('left', 'right')[number % 2]}"
        write_own(root, [number], photo=f"images/{stem}.png", mask=f"masks/{stem}_{{1}}.png")
    save(Image.fromarray(drawing(0)[0]).resize((153, 108)), root / "images/copy.jpg", quality=80)
    return open_dataset(root).samples


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("folds", [None, 3])
def test_patients_and_copies_are_never_on_both_sides(paired_eyes, seed, folds):
    held_out = []
    for fold in range(folds) if folds else [None]:
        splits = divide(paired_eyes, SplitConfig(seed=seed, folds=folds, fold=fold))
        assert sum(map(len, splits.values())) == 2 * 21
        sides = [{r.patient or "p0" for r in splits[s]} for s in ("train", "validation", "test")]
        assert sum(map(len, sides)) == len(set.union(*sides)) == 10
        assert len(sides[2]) == 2
        held_out += sides[1]
    assert len(held_out) == len(set(held_out)) == (8 if folds else 1)


def test_a_copy_across_declared_splits_is_refused(tmp_path):
    write_own(tmp_path, NUMBERS, photo="images/train/{}.png")
    write_own(tmp_path, [3], photo="images/test/{}.png")
    save(drawing(1)[0], tmp_path / "images/test/other.jpg")
    with pytest.raises(
        DrjaxError, match=r"other\.jpg \(test\) and eye1\.png \(train\) are the same"
    ):
        open_dataset(tmp_path)


def test_a_corrected_mask_is_picked_up_and_no_tag_reaches_the_cache(tmp_path, empty_cache):
    root = write_own(tmp_path / "set", NUMBERS)
    (root / "images/eye1.png").unlink()
    save_dicom(drawing(1)[0], root / "images/eye1.dcm")
    assert_holds_the_drawings(root)
    save(np.eye(120, 170, dtype=bool), root / "masks/MA/eye1.png")
    assert open_dataset(root).samples[0].pixels[0] == 120
    files = [file for file in empty_cache.rglob("*") if file.is_file()]
    assert sum(file.suffix == ".zip" for file in files) == 3
    assert not any(b"PATIENT" in file.read_bytes() for file in files)


def test_mixed_sizes_train_at_the_scale_that_prediction_uses(tmp_path):
    image, planes = drawing(2)
    typical = TypicalPhoto((120, 170), find_retina(image).diameter)
    save(image.repeat(2, 0).repeat(2, 1), tmp_path / "images/large.png")
    save(planes[1].repeat(2, 0).repeat(2, 1), tmp_path / "masks/large_HE.png")
    dataset, framing = open_dataset(tmp_path), Framing("full", 1, typical)
    (frame,) = framed(dataset, framing)
    assert frame.size == (120, 170)
    assert frame.pixels[0] == pytest.approx(planes[1].sum(), rel=0.15)
    seen = framing.view(dataset.samples[0].read_image())
    assert frame.read_image().sum() == pytest.approx(seen.image.sum(), rel=0.01)


@pytest.mark.parametrize(
    ("member", "limit", "message"),
    [
        ("../eye.png", {}, "outside its folder"),
        ("/eye.png", {}, "outside its folder"),
        ("images/big.png", {"_LARGEST_MEMBER": 1e-3}, "limit of 0.001 GiB a file"),
        ("images/big.png", {"_LARGEST_ZIP": 1e-3}, "limit of 0.001 GiB. Unpack it"),
    ],
)
def test_a_zip_past_its_limits_is_refused(tmp_path, monkeypatch, member, limit, message):
    for name, value in limit.items():
        monkeypatch.setattr(listing, name, value)
    with zipfile.ZipFile(tmp_path / "set.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(zipfile.ZipInfo(member), bytes(2_000_000))
    with pytest.raises(DrjaxError, match=message):
        open_dataset(tmp_path / "set.zip")


def test_a_patient_is_found_whatever_the_folders_and_never_spans_splits(tmp_path):
    for number, place in enumerate(("a/train/images/2023/P7_left", "a/train/images/2024/P7_R")):
        write_own(
            tmp_path,
            [number],
            photo=f"{place}.png",
            mask=place.replace("images", "masks") + "_{1}.png",
        )
    assert {sample.patient for sample in open_dataset(tmp_path / "a").samples} == {"p7"}
    write_own(tmp_path / "b", [5], photo="images/2023/P7_left.png", mask="masks/P7_left_{1}.png")
    assert {s.patient for s in open_dataset([tmp_path / "a", tmp_path / "b"]).samples} == {"p7"}
    (tmp_path / "b").rename(tmp_path / "a/test")
    with pytest.raises(DrjaxError, match="are of one patient"):
        open_dataset(tmp_path / "a")
    (tmp_path / "a/dataset.toml").write_text("patient = ''")
    assert len(open_dataset(tmp_path / "a").samples) == 3


def test_a_column_that_only_says_ungraded_keeps_the_folders_masks(tmp_path):
    write_own(tmp_path, (1, 2), names=("MA", "drusen", None, None, None))
    (tmp_path / "manifest.csv").write_text(
        f"photo,drusen\n{tmp_path}/images/../images/eye1.png,\neye2,Ungraded"
    )
    one, two = open_dataset(tmp_path).samples
    assert (one.annotated, two.annotated, all(one.pixels)) == ((True, True), (True, False), True)


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("dataset.toml", 'ungraded = ["druzen"]', "Unknown ungraded class 'druzen'"),
        ("dataset.toml", "patient = 'P(.)'", "matches the name of no photo"),
        ("dataset.toml", "clases = []", "clases"),
        ("dataset.toml", "# Old Mac line ends\rclases = []", "clases"),
        ("dataset.toml", "ignore = []\npatient\xa0= ''", r"That line is \"patient\\xa0= ''\""),
        ("dataset.toml", "```toml\nignore = []\n```", "That line is '```toml'"),
        ("dataset.toml", "ignore = [", r"That line is 'ignore = \['"),
        ("masks/MA/eye1.gif", "", "format that drjax doesn't read"),
        ("masks/MA/batch/eye1.png", "", "could be of the class MA or batch"),
        ("masks/eye1_left_MA.png", "", "has no photo of its name"),
        ("masks/HE_masks/eye1.png", "", "mark the same"),
    ],
)
def test_what_would_mislabel_a_photo_is_refused(tmp_path, file, text, message):
    (write_own(tmp_path, [1]) / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).write_text(text)
    with pytest.raises(DrjaxError, match=message):
        open_dataset(tmp_path)


def test_a_photo_marked_only_in_an_unknown_format_is_not_taken_for_healthy(tmp_path):
    write_own(tmp_path, [1])
    (tmp_path / "masks/eye1.json").touch()
    assert len(open_dataset(tmp_path).samples) == 1
    save(drawing(2)[0], tmp_path / "images/eye2.png")
    (tmp_path / "masks/eye2_MA.json").touch()
    with pytest.raises(DrjaxError, match=r"eye2_MA\.json is in a format"):
        open_dataset(tmp_path)


def test_a_prefix_before_the_eye_is_not_taken_for_the_one_patient(tmp_path):
    for number in range(10):
        stem = f"fundus_left_{number:03}"
        write_own(tmp_path, [number], photo=f"images/{stem}.png", mask=f"masks/{stem}_{{1}}.png")
    with pytest.raises(DrjaxError, match="10 of the 10 photos are of one patient, 'fundus'"):
        open_dataset(tmp_path)
    (tmp_path / "dataset.toml").write_text("patient = ''")
    assert {sample.patient for sample in open_dataset(tmp_path).samples} == {""}


def test_a_zipped_idrid_is_not_hidden_by_other_masks(idrid, empty_cache):
    manual = write_own(empty_cache / "downloads/manual/other", [1]).parent
    shutil.make_archive(manual / "idrid", "zip", idrid.parent)
    assert open_dataset().name == "idrid"
    with pytest.raises(DrjaxError, match="Give one to --data"):
        open_dataset(manual)
