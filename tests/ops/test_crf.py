import dataclasses

import jax
import numpy as np
import pytest
from scipy import ndimage, special

from drjax.ops.crf import CrfSettings, dense_crf


def drawn_scene(height, width, labels):
    """Stripes of colour, and noisy probabilities that favour a label a stripe."""
    rng = np.random.default_rng(0)
    y, x = np.indices((height, width))
    truth = (x + y // 2) // 9 % labels
    image = rng.integers(40, 215, (labels, 3))[truth] + rng.normal(0, 3, (height, width, 3))
    logits = np.eye(labels)[truth] + rng.normal(0, 1, (height, width, labels))
    return special.softmax(logits, axis=-1).astype(np.float32), image.astype(np.uint8)


def brute_force_crf(probabilities, image, settings):
    def kernel(features):
        gaussian = np.exp(-0.5 * np.square(features[:, None] - features).sum(axis=-1))
        scale = gaussian.sum(axis=1) ** -0.5
        return scale[:, None] * gaussian * scale

    positions = np.indices(image.shape[:2]).reshape(2, -1).T
    colours = image.reshape(-1, 3) / settings.colour_sigma
    coupling = settings.smoothness_weight * kernel(positions / settings.smoothness_sigma)
    coupling += settings.bilateral_weight * kernel(
        np.hstack([positions / settings.bilateral_sigma, colours])
    )
    beliefs = prior = probabilities.reshape(len(positions), -1)
    for _ in range(settings.iterations):
        beliefs = special.softmax(np.log(prior) + coupling @ beliefs, axis=-1)
    return beliefs.reshape(probabilities.shape)


def peer_crf(probabilities, image, settings):
    densecrf = pytest.importorskip("pydensecrf.densecrf")
    height, width, labels = probabilities.shape
    crf = densecrf.DenseCRF2D(width, height, labels)
    crf.setUnaryEnergy(np.ascontiguousarray(-np.log(probabilities).reshape(-1, labels).T))
    crf.addPairwiseGaussian(settings.smoothness_sigma, settings.smoothness_weight)
    crf.addPairwiseBilateral(
        settings.bilateral_sigma, settings.colour_sigma, image.copy(), settings.bilateral_weight
    )
    return np.asarray(crf.inference(settings.iterations)).T.reshape(probabilities.shape)


def assert_same_changes(probabilities, refined, expected):
    before, ours, theirs = (np.argmax(each, axis=-1) for each in (probabilities, refined, expected))
    changed, expected_changed = ours != before, theirs != before
    assert expected_changed.mean() > 0.05
    assert np.mean(ours == theirs) >= 0.98
    assert np.sum(changed & expected_changed) / np.sum(changed | expected_changed) >= 0.9


def test_agrees_with_pydensecrf_on_a_fundus_photo():
    image = pytest.importorskip("skimage.data").retina()[::13, ::9]
    rng = np.random.default_rng(0)
    green = ndimage.gaussian_filter(image[..., 1].astype(float), 1.5)
    logits = -np.abs(green[..., None] - np.linspace(0, 150, 6)) / 15
    logits += rng.normal(0, 0.5, logits.shape)
    probabilities = special.softmax(logits, axis=-1).astype(np.float32)

    expected = peer_crf(probabilities, image, CrfSettings())
    assert_same_changes(probabilities, dense_crf(probabilities, image), expected)


def test_agrees_with_brute_force():
    probabilities, image = drawn_scene(23, 41, labels=10)
    settings = CrfSettings(smoothness_sigma=2, bilateral_sigma=15, colour_sigma=12)
    refined = dense_crf(probabilities, image, settings)

    assert_same_changes(probabilities, refined, brute_force_crf(probabilities, image, settings))
    np.testing.assert_allclose(refined.sum(axis=-1), 1, atol=1e-5)


@pytest.mark.parametrize(("height", "width", "sigma"), [(19, 30, 1.5), (1, 7, 20), (1, 1, 1)])
def test_smoothness_alone_is_exact_but_for_its_tails(height, width, sigma):
    probabilities, image = drawn_scene(height, width, labels=3)
    settings = CrfSettings(iterations=2, smoothness_sigma=sigma, bilateral_weight=0)
    expected = brute_force_crf(probabilities, image, settings)
    np.testing.assert_allclose(dense_crf(probabilities, image, settings), expected, atol=1e-3)


@pytest.mark.parametrize("noise_levels", [2, 11, 256])
def test_noise_that_outgrows_the_smaller_lattices_still_matches_pydensecrf(noise_levels):
    # The three images need the smallest, the middle and the largest capacity in turn.
    probabilities, _ = drawn_scene(200, 301, labels=2)
    image = np.random.default_rng(1).integers(0, noise_levels, (200, 301, 3), np.uint8)
    settings = CrfSettings(iterations=2, smoothness_weight=0, bilateral_sigma=20, colour_sigma=2)
    expected = peer_crf(probabilities, image, settings)
    # A pixel on the face of a simplex may be rounded to either side, which adds or drops a corner.
    assert np.quantile(np.abs(dense_crf(probabilities, image, settings) - expected), 0.99) < 1e-3


def test_a_lattice_too_fine_for_32_bit_keys_matches_pydensecrf():
    probabilities, image = drawn_scene(31, 45, labels=3)
    image = image // 4 + 150
    settings = CrfSettings(smoothness_weight=0, bilateral_sigma=3, colour_sigma=0.5)
    expected = peer_crf(probabilities, image, settings)
    assert np.quantile(np.abs(dense_crf(probabilities, image, settings) - expected), 0.99) < 1e-3


def test_influence_reaches_far_but_only_to_like_colours():
    image = np.full((16, 300, 3), 30, np.uint8)
    source, like, unlike = np.s_[:, :20], np.s_[:8, 200:220], np.s_[8:, 200:220]
    image[source] = image[like] = (220, 200, 60)
    image[unlike] = (60, 200, 220)
    lesion = np.full((16, 300), 0.45, np.float32)
    settings = CrfSettings(bilateral_sigma=150)

    def labels():
        return np.argmax(dense_crf(np.stack([1 - lesion, lesion], -1), image, settings), axis=-1)

    assert not labels().any()
    lesion[source] = 1
    assert labels()[like].all()
    assert not labels()[unlike].any()


@pytest.mark.parametrize(
    "settings", [CrfSettings(smoothness_weight=0, bilateral_weight=0), CrfSettings(iterations=0)]
)
def test_without_pairwise_terms_nothing_changes(settings):
    probabilities, image = drawn_scene(5, 7, labels=4)
    np.testing.assert_array_equal(dense_crf(probabilities, image, settings), probabilities)


def test_takes_a_hard_half_precision_pixel_inside_jit():
    certain = np.array([[[0, 1, 0]]], np.float16)
    refined = jax.jit(lambda p: dense_crf(p, np.zeros((1, 1, 3), np.uint8)))(certain)
    assert refined.dtype == np.float32
    np.testing.assert_allclose(refined, certain, atol=1e-4)


@pytest.mark.parametrize(
    ("shape", "image", "message"),
    [
        ((4, 5), np.zeros((4, 5, 3), np.uint8), "height x width x labels"),
        ((4, 5, 1), np.zeros((4, 5, 3), np.uint8), "two labels"),
        ((4, 5, 2), np.zeros((5, 4, 3), np.uint8), r"shape \(4, 5, 3\)"),
        ((4, 5, 2), np.zeros((4, 5, 3), np.float32), "must be uint8"),
    ],
)
def test_rejects_unsuitable_arrays(shape, image, message):
    with pytest.raises(ValueError, match=message):
        dense_crf(np.ones(shape, np.float32), image)


@pytest.mark.parametrize(
    ("name", "value"), [("iterations", -1), ("colour_sigma", 0), ("bilateral_weight", np.nan)]
)
def test_rejects_unsuitable_settings(name, value):
    with pytest.raises(ValueError, match=name):
        dataclasses.replace(CrfSettings(), **{name: value})
