"""Pictures whose lesions can't be counted, made from the sample photo."""

import cv2
import numpy as np
import pytest
from PIL import Image
from skimage import data

import drjax
from drjax import shipped
from drjax.data.retina import find_retina
from drjax.data.sources import open_dataset
from drjax.measures.gradability import fault_of_picture
from drjax.prediction import predict_photos
from tests.trees import save

pytestmark = pytest.mark.optimised
PHOTO = np.asarray(Image.open(shipped.SAMPLE_PHOTO))


def resized(photo, width):
    size = width, round(width * len(photo) / photo.shape[1])
    return cv2.resize(photo, size, interpolation=cv2.INTER_AREA)


def dimmed(share):
    return (PHOTO * share).astype(np.uint8)


def within_a_rim(picture):
    hole = cv2.circle(np.zeros((900, 900), np.uint8), (450, 450), 440, 1, -1)
    return cv2.resize(picture, (900, 900)) * hole[..., None]


def widefield():
    scan = np.random.default_rng(0).normal((90, 60, 0), (3, 3, 0), (730, 1300, 3))
    scan[265:465, 550:750] = resized(PHOTO[300:1100, 300:1100], 200) * (0.45, 0.7, 0)
    return scan.clip(0, 255).astype(np.uint8)


def through_a_lens():
    shot = np.full((2000, 1500, 3), (150, 105, 85), np.uint8)
    shot[650:1350, 400:1100] = resized(PHOTO, 700)
    return shot


def outer_eye():
    picture = np.full((900, 900, 3), (190, 120, 90), np.uint8)
    cv2.ellipse(picture, (450, 450), (380, 200), 0, 0, 360, (225, 200, 185), -1)
    cv2.circle(picture, (450, 450), 180, (90, 50, 30), -1)
    return within_a_rim(cv2.circle(picture, (450, 450), 90, (200, 70, 30), -1))


def fault(photo):
    return fault_of_picture(photo, find_retina(photo), 1136)


@pytest.mark.parametrize(
    "photo",
    [
        PHOTO,
        resized(PHOTO, 565),
        dimmed(0.4),
        cv2.GaussianBlur(PHOTO, (0, 0), 1.6),
        PHOTO[200:-200],
    ],
)
def test_a_usable_photo_has_no_fault(photo):
    assert fault(photo) is None


@pytest.mark.parametrize(
    ("photo", "cause"),
    [
        (cv2.GaussianBlur(PHOTO, (0, 0), 6), "too blurred"),
        (dimmed(0.12), "too dark"),
        (resized(PHOTO, 224), "pixels across, and the model needs 477"),
        (np.hstack([PHOTO, PHOTO[:, ::-1]]), "two retinas"),
        (np.vstack([PHOTO[:-40], PHOTO[40:]]), "two retinas"),
        (widefield(), "widefield"),
        (through_a_lens(), "fundus photo"),
        (outer_eye(), "fundus photo"),
        (resized(data.coffee(), 1200), "fundus photo"),
        (resized(data.chelsea(), 900), "fundus photo"),
        (within_a_rim(data.chelsea()), "fundus photo"),
        (within_a_rim(np.uint8([[(255, 90, 20), (160, 60, 20)]])), "no vessels"),
    ],
)
def test_the_cause_is_named(photo, cause):
    assert cause in fault(photo)


@pytest.mark.optimised
def test_an_ungradable_photo_has_no_counts_unless_all_are_analysed(tmp_path, caplog):
    save(dimmed(0.12), tmp_path / "in/dark.png")
    save(PHOTO[330:1080, 330:1080], tmp_path / "in/no_disc.png")
    dark, cropped = predict_photos(tmp_path / "in", tmp_path / "out")
    assert (dark["status"], cropped["status"]) == ("ungradable",) * 2
    assert "neither a rim nor an optic disc" in cropped["message"]
    assert "MA_count" not in dark
    assert not (tmp_path / "out/masks").exists()
    dark, _ = predict_photos(tmp_path / "in", tmp_path / "out", analyse_all=True)
    assert (dark["status"], dark["message"]) == ("ok", "Counted, though it is too dark.")
    assert drjax.load()(tmp_path / "in/dark.png").ungradable == "it is too dark"
    assert "dark.png can't be graded" in caplog.text


def test_a_disc_that_the_frame_cuts_is_no_unit_of_area():
    model = drjax.load()
    whole = model(PHOTO)
    cut = model(PHOTO[:, round(whole.disc.x) - 40 :])
    assert whole.disc_area == whole.disc.area > cut.disc.area
    assert cut.disc_area is None


@pytest.mark.slow
def test_idrids_training_photos_stay_gradable(real_idrid):
    photos = (s.read_image() for s in open_dataset(real_idrid).samples if s.split == "train")
    assert sum(fault(photo) is None for photo in photos) >= 0.97 * 54
