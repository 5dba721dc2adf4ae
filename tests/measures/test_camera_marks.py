import functools

import cv2
import numpy as np
import pytest

from drjax.data import synthetic
from drjax.errors import DrjaxError
from drjax.inference.findings import Lesion, spots_of
from drjax.measures.camera_marks import Sighting, find_marks, read_marks, thumbnail

SIZE = (2560, 3200)
DUST = (1500, 1200, 300)


@functools.cache
def eye(number):
    return synthetic.draw(number)[0]


def sighting(photo, spots, size=SIZE):
    return Sighting(size, np.array(spots, float).reshape(-1, 3), lambda: thumbnail(photo))


def lesions(rng, count):
    """They crowd round the centre, as exudates do round the fovea."""
    return np.c_[rng.normal((1600, 1280), 350, (count, 2)), rng.lognormal(5.5, 1, count)].tolist()


def test_what_recurs_in_four_eyes_is_a_mark_and_in_three_is_not():
    rng = np.random.default_rng(0)
    dusty = [
        sighting(eye(n), [np.add(DUST, rng.uniform(-3, 3, 3)), *lesions(rng, 5)]) for n in range(4)
    ]
    clean = [sighting(eye(n), lesions(rng, 5)) for n in range(4, 10)]
    (mark,) = find_marks(dusty + clean)
    assert (mark.x, mark.y, mark.area) == pytest.approx(DUST, abs=3)
    assert (mark.height, mark.width, mark.photos) == (*SIZE, 4)
    assert find_marks((dusty + clean)[::-1]) == [mark]
    assert find_marks(dusty[1:] + clean) == []


@pytest.mark.parametrize("seed", range(8))
def test_a_mark_whose_area_varies_widely_is_found(seed):
    areas = np.random.default_rng(seed).lognormal(5.5, 1.3, 25)
    marks = find_marks([sighting(eye(n), [(*DUST[:2], area)]) for n, area in enumerate(areas)])
    assert {(mark.x, mark.y) for mark in marks} == {DUST[:2]}


def test_a_large_plaque_at_the_centre_of_every_eye_is_no_mark():
    assert find_marks([sighting(eye(n), [(1600, 1280, 200_000)]) for n in range(8)]) == []


def test_a_users_own_class_may_lie_at_one_place_in_every_eye():
    lesions = [Lesion(name, 5, 6, (0, 0, 9, 9), 70, 1) for name in ("fovea", "OD", "Hemorrhages")]
    assert spots_of(lesions).tolist() == [[5, 6, 70]]


def test_photos_of_another_size_are_of_another_camera():
    sizes = [SIZE] * 3 + [(2560, 3300)] * 3
    assert find_marks([sighting(eye(n), [DUST], size) for n, size in enumerate(sizes)]) == []


def test_copies_and_repeated_shots_of_an_eye_count_once():
    def shot(number, seed):
        rng = np.random.default_rng(seed)
        turn = cv2.getRotationMatrix2D((150, 120), rng.uniform(-3, 3), rng.uniform(0.99, 1.01))
        moved = cv2.warpAffine(eye(number), turn, synthetic.SIZE[::-1]) * rng.uniform(0.5, 1.1)
        return np.uint8((moved + rng.normal(0, 2, moved.shape)).clip(0, 255))

    shots = [shot(number, seed) for number in range(3) for seed in range(8)] + [eye(0)] * 3
    assert find_marks([sighting(each, [DUST]) for each in shots]) == []
    assert len(find_marks([sighting(each, [DUST]) for each in [*shots, eye(3)]])) == 1


@pytest.mark.parametrize(("photos", "each"), [(12, 400), (80, 150), (400, 40)])
def test_true_lesions_that_coincide_by_chance_are_no_marks(photos, each):
    rng = np.random.default_rng(photos)
    sightings = [sighting(eye(n % 30), [*lesions(rng, each), DUST]) for n in range(photos)]
    assert [(mark.x, mark.y) for mark in find_marks(sightings)] == [DUST[:2]]


def test_a_file_that_holds_no_marks_is_refused(tmp_path):
    with pytest.raises(DrjaxError, match=r"Can't read .*camera_marks\.json"):
        read_marks(tmp_path)
    (tmp_path / "other.json").write_text('[{"x": 1}]')
    with pytest.raises(DrjaxError, match=r"other\.json is no camera_marks\.json"):
        read_marks(tmp_path / "other.json")
