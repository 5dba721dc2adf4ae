import cv2
import numpy as np
import pytest

from drjax.data import synthetic
from drjax.data.retina import FLAT_COLOUR, NoRetinaError, find_retina, flatten_light
from drjax.data.sources import open_dataset
from drjax.data.views import retina_view


def eye(size=(700, 1000), centre=(480, 350), radius=420, border=0):
    photo = np.full((*size, 3), border, np.uint8)
    cv2.circle(photo, centre, radius, (170, 80, 30), -1)
    cv2.circle(photo, centre, radius // 6, (240, 200, 120), -1)
    return photo


def inside(photo):
    retina, mask = find_retina(photo), np.zeros(photo.shape[:2], bool)
    mask[retina.window] = retina.mask(mask[retina.window].shape)
    return mask


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("border", [0, 40, 255])
def test_the_diameter_of_a_clipped_retina_on_any_border(seed, border):
    radius, right, down = np.random.default_rng(seed).integers((200, -40, -20), (450, 40, 20))
    photo = eye(centre=(500 + int(right), 350 + int(down)), radius=int(radius), border=border)
    assert find_retina(photo).diameter == pytest.approx(2 * radius, rel=0.012)


@pytest.mark.parametrize("colour", [(255, 255, 255), (0, 0, 90), (20, 5, 5)])
@pytest.mark.parametrize("edges", [(5, 5, 5, 5), (0, 60, 0, 0)])
def test_a_frame_or_a_caption_bar_round_the_black_border_is_no_retina(colour, edges):
    photo = cv2.copyMakeBorder(eye(), *edges, cv2.BORDER_CONSTANT, value=colour)
    assert find_retina(photo).diameter == pytest.approx(840, rel=0.01)


def test_a_notch_and_a_date_stamp_stay_out_and_a_dark_haemorrhage_at_the_rim_stays_in():
    photo = eye()
    cv2.rectangle(photo, (850, 170), (900, 200), (170, 80, 30), -1)
    cv2.putText(photo, "2020-01-31", (5, 690), 0, 0.8, (255, 255, 255), 2)
    cv2.circle(photo, (80, 350), 40, (4, 0, 0), -1)
    mask = inside(photo)
    assert find_retina(photo).diameter == pytest.approx(840, rel=0.01)
    assert mask[330:370, 70:115].all()
    assert not mask[170:200, 885:].any()
    assert not mask[660:, :150].any()


@pytest.mark.parametrize("stretch", [0.67, 0.9, 1.1, 1.33])
def test_none_of_a_stretched_retina_is_cut_off(stretch):
    photo = cv2.resize(eye(), None, fx=stretch, fy=1)
    assert inside(photo)[photo[..., 0] > 100].mean() > 0.96


def test_without_a_border_the_whole_frame_is_retina():
    photo = eye()[150:550, 180:780]
    assert inside(photo).all()
    assert find_retina(photo).diameter == pytest.approx(np.hypot(400, 600), rel=0.01)


@pytest.mark.parametrize(
    ("photo", "cause"),
    [
        (np.zeros((300, 400, 3), np.uint8), "blank"),
        (np.full((300, 400, 3), 255, np.uint8), "blank"),
        (np.full((300, 400, 3), (170, 80, 30), np.uint8), "blank"),
        (np.ones((1, 1200, 3), np.uint8), "too narrow"),
        (np.uint8(np.random.default_rng(0).normal((240, 230, 210), 3, (300, 400, 3))), "blank"),
        (np.where(eye()[150:550, 180:780, :1] > 200, 0, np.uint8([250, 240, 220])), "colours"),
        (eye()[..., [1, 1, 1]], "grey-scale"),
        (eye()[..., ::-1], "colours"),
        (eye(radius=30), "under 96 pixels"),
        (eye()[320:380], "not round"),
    ],
)
def test_other_pictures_are_named(photo, cause):
    with pytest.raises(NoRetinaError, match=cause):
        find_retina(photo)


def test_flattening_is_the_contrast_to_the_surroundings():
    image = np.full((200, 200, 3), (150, 90, 60), np.uint8)
    image[100, 100] += np.uint8([0, 50, 0])
    mask = np.ones((200, 200), bool)
    mask[:, :40], image[:, :40] = False, 0
    expected = np.tile(FLAT_COLOUR, (200, 200, 1))
    expected[100, 100, 1] += 128 * 50 // 100
    np.testing.assert_allclose(flatten_light(image, mask, 20), expected, atol=2)


def test_size_border_and_exposure_hardly_change_the_view():
    photo = cv2.resize(synthetic.draw(0)[0], None, fx=4, fy=4, interpolation=cv2.INTER_CUBIC)
    others = [
        cv2.resize(photo, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA),
        np.pad(photo, ((70, 200), (300, 11), (0, 0))),
        (0.6 * photo).astype(np.uint8),
    ]
    first, *rest = (retina_view(p, find_retina(p), (280, 280), 280 / 24) for p in (photo, *others))
    for view in rest:
        # Blurred, since the views may lie a pixel apart.
        greens = [cv2.blur(each.image[..., 1], (5, 5)).ravel() for each in (view, first)]
        assert np.corrcoef(greens)[0, 1] > 0.95
        assert np.std(greens[0]) == pytest.approx(np.std(greens[1]), rel=0.1)


@pytest.mark.slow
def test_idrids_labelled_pixels_lie_inside_the_retina(real_idrid):
    dataset = open_dataset(real_idrid)
    training = [sample for sample in dataset.samples if sample.split == "train"]
    for sample in sorted(training, key=lambda sample: sample.pixels[1])[-4:]:
        image, truth = sample.read()
        labelled = truth.any(0)
        # Some outlines were drawn a little over the rim.
        assert cv2.dilate(inside(image).view(np.uint8), np.ones((25, 25)))[labelled].all()
