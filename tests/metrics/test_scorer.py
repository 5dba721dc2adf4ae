import json
import pickle
import subprocess
import sys
from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import ndimage

from drjax.classes import CLASSES
from drjax.metrics import Scorer, bf_score, boundary_counts
from drjax.metrics.photo import Photo, count_photo
from drjax.metrics.summary import SCORES, summarise


def photo(seed, shape=(90, 130)):
    """Probabilities, masks and truth whose planes overlap here and there."""
    rng = np.random.default_rng(seed)
    field = ndimage.gaussian_filter(rng.normal(size=(5, *shape)), (0, 2, 2))
    field /= field.std()
    noisy = field + rng.normal(0, 0.3, field.shape)
    probabilities = (1 / (1 + np.exp(8 - 4 * noisy))).astype(np.float32)
    return probabilities, probabilities > 0.4, field > 2


def score(*photos, classes=CLASSES, **options):
    scorer = Scorer(classes, **options)
    for index, arguments in enumerate(photos):
        scorer.add(f"{index}.jpg", *arguments)
    return scorer


def six_way(scores):
    order = np.array([0, 1, 4, 3, 2, 5])
    return order[np.concatenate([np.zeros_like(scores[:1]), scores])[order].argmax(0)]


def test_pooled_scores_match_scikit_learn_over_mixed_sizes():
    metrics = pytest.importorskip("sklearn.metrics")
    photos = [photo(0), photo(1, (41, 37))]
    scorer = score(*photos)
    summary = json.loads(json.dumps(scorer.summary(), allow_nan=False))
    probabilities, masks, truth = (
        np.concatenate([each[part].reshape(5, -1) for each in photos], 1) for part in range(3)
    )
    for index, name in enumerate(CLASSES):
        scores, pair = summary["classes"][name], (truth[index], masks[index])
        ap = metrics.average_precision_score(truth[index], probabilities[index])
        assert scores["ap"] == pytest.approx(ap, abs=1e-3)
        assert scores["iou"] == pytest.approx(metrics.jaccard_score(*pair))
        assert (scores["precision"], scores["recall"], scores["dice"]) == pytest.approx(
            metrics.precision_recall_fscore_support(*pair, average="binary")[:3]
        )
    confusion = metrics.confusion_matrix(six_way(truth), six_way(probabilities * masks))
    assert summary["paper"]["confusion"] == confusion.tolist()
    for key in SCORES:
        lesions = [summary["classes"][name][key] for name in CLASSES[:4]]
        assert summary["lesion_mean"][key] == pytest.approx(np.mean(lesions))
    rows = json.loads(json.dumps(scorer.rows(), allow_nan=False))
    assert [row["file"] for row in rows] == ["0.jpg", "1.jpg"]
    assert summary["per_image_mean"]["MA"]["iou"] == np.mean([row["MA_iou"] for row in rows])


def test_a_photo_of_several_chunks_is_counted_once():
    probabilities, masks, truth = (planes[:1] for planes in photo(0, (700, 801)))
    summary = score((probabilities, masks, truth), classes=["OD"]).summary()
    assert np.ravel(summary["paper"]["confusion"]).tolist() == list(
        np.bincount((2 * truth + masks).ravel())
    )
    bf = bf_score(boundary_counts(masks[0], truth[0]))
    assert summary["classes"]["OD"]["bf"] == summary["paper"]["classes"]["OD"]["bf"] == bf


def test_the_three_bf_means():
    photos = [photo(0), photo(1)]
    photos[1][2][3] = False
    table = np.array(
        [
            [bf_score(boundary_counts(six_way(p * m) == k, six_way(t) == k)) for k in range(6)]
            for p, m, t in photos
        ],
        float,
    )
    summary = score(*photos).summary()
    paper, per_class = summary["paper"], np.nanmean(table, 0)
    assert [scores["bf"] for scores in paper["classes"].values()] == pytest.approx(per_class)
    assert paper["mean_bf"] == pytest.approx(np.nanmean(table, 1).mean())
    weights = np.sum(paper["confusion"], 1)
    assert paper["weighted_bf"] == pytest.approx(np.average(per_class, weights=weights))
    assert summary["photo_counts"]["paper"]["bf"]["SE"] == 2


def test_ties_and_overlaps_follow_the_precedence():
    planes = np.array([0, 1, 1, 1, 1], bool).reshape(5, 1, 1)
    assert score((planes * 1.0, planes, planes)).summary()["paper"]["confusion"][4][4] == 1


def test_a_constant_scores_the_prevalence_and_all_background_scores_no_dice():
    _, _, truth = photo(0)
    summary = score((np.full(truth.shape, 0.2), np.zeros_like(truth), truth)).summary()
    assert summary["classes"]["EX"]["ap"] == pytest.approx(truth[2].mean())
    assert summary["lesion_mean"]["dice"] == 0
    assert summary["paper"]["global_accuracy"] > 0.85
    assert summary["lesion_level"]["EX"]["sensitivity_at_10"] == 0


def test_no_mean_gains_from_leaving_a_class_blank():
    probabilities, masks, truth = photo(0)
    full = score((probabilities, masks, truth)).summary()
    for kept in ([4], [1, 2, 3, 4]):
        is_kept = np.isin(range(5), kept)[:, None, None]
        summary = score((probabilities * is_kept, masks & is_kept, truth)).summary()
        assert summary["classes"]["MA"]["bf"] == 0
        assert summary["paper"]["mean_bf"] < full["paper"]["mean_bf"] - 0.05
        assert summary["lesion_mean"]["aupr11"] is None
        assert summary["intervals"]["lesion_mean"]["aupr11"] is None
    assert full["lesion_mean"]["aupr11"] > 0.5 and full["intervals"]["lesion_mean"]["aupr11"]


def test_the_stored_froc_curve_passes_through_its_readings():
    probabilities, masks, truth = photo(0, (200, 300))
    lesions = score((probabilities, masks, np.roll(truth, 3, 1))).summary()["lesion_level"]["MA"]
    false, found = (lesions["froc"][key] for key in ("false_per_photo", "sensitivity"))
    assert len(false) < 200
    for budget in (1, 10):
        assert lesions[f"sensitivity_at_{budget}"] == pytest.approx(np.interp(budget, false, found))


def test_an_absent_class_is_null_and_healthy_photos_still_count():
    _, _, truth = photo(0)
    truth[3] = False
    stray = np.zeros_like(truth)
    stray[0, :2, :2] = True
    summary = score((truth * 1.0, truth, truth), (stray * 1.0, stray, stray & False)).summary()
    assert set(summary["classes"]["SE"].values()) == {None}
    assert summary["classes"]["MA"]["precision"] == truth[0].sum() / (truth[0].sum() + 4)
    assert summary["lesion_mean"]["recall"] == 1
    counts = summary["photo_counts"]["classes"]
    assert (counts["SE"]["iou"], counts["HE"]["iou"], counts["MA"]["iou"]) == (0, 1, 2)
    lesions = summary["lesion_level"]
    assert (lesions["MA"]["sensitivity_at_1"], lesions["MA"]["false_per_photo"]) == (1, 0.5)
    assert lesions["SE"]["sensitivity_at_1"] is None


def test_an_ungraded_class_leaves_every_score():
    graded = np.array([True, False, True, True, True])
    scorer = score((*photo(0), graded))
    cleared = score([planes * graded[:, None, None] for planes in photo(0)])
    assert scorer.summary()["paper"] == cleared.summary()["paper"]
    assert scorer.summary()["photo_counts"]["classes"]["HE"]["graded"] == 0
    assert scorer.rows()[0].keys() == cleared.rows()[0].keys()
    both = score((*photo(0), graded), photo(1)).summary()
    for part in ("classes", "lesion_level"):
        assert both[part]["HE"] == score(photo(1)).summary()[part]["HE"]


def test_invalid_pixels_count_as_cropped_away():
    valid = np.broadcast_to(np.arange(130) < 120, (90, 130))
    cropped = score([planes[..., :120] for planes in photo(0)])
    assert score((*map(jnp.asarray, photo(0)), None, valid)).summary() == cropped.summary()


def test_quick_scores_differ_only_in_what_they_skip():
    quick, full = (score(photo(0), detailed=each).summary() for each in (False, True))
    assert quick["lesion_level"] is None and quick["paper"]["mean_bf"] is None
    assert quick["lesion_mean"] == full["lesion_mean"] | {"bf": None}


def test_nothing_to_score_is_null():
    nothing_graded = (*photo(0), np.zeros(5, bool))
    nothing_valid = (*photo(0), None, np.zeros((90, 130), bool))
    for photos in ([], [nothing_graded], [nothing_valid]):
        summary = score(*photos).summary()
        assert summary["paper"]["global_accuracy"] is None
        assert set(summary["lesion_mean"].values()) == {None}


def test_counts_stay_exact_over_2000_native_photos():
    small = Photo(*photo(0), np.ones(5, bool), np.ones((90, 130), bool))
    counts, histograms = count_photo(small, CLASSES, detailed=False, min_overlap=0)
    native = replace(counts, confusion=counts.confusion * 1045)
    once = summarise([counts], histograms, CLASSES)
    summary = summarise([native] * 2000, histograms * 1045 * 2000, CLASSES)
    assert sum(map(sum, summary["paper"]["confusion"])) == 90 * 130 * 1045 * 2000 > 2**34
    assert summary["lesion_mean"] == pytest.approx(once["lesion_mean"])


def test_a_photo_leaves_only_kilobytes_behind():
    one, three = (len(pickle.dumps(score(*[photo(0)] * count))) for count in (1, 3))
    assert three - one < 2 * 25_000  # Mostly the histograms that the bootstrap draws from.


@pytest.mark.parametrize(
    ("argument", "value"),
    [
        ("probabilities", np.zeros((6, 90, 130))),
        ("probabilities", np.full((5, 90, 130), np.nan)),
        ("probabilities", np.full((5, 90, 130), 255)),
        ("truth", np.zeros((5, 130, 90))),
        ("graded", np.ones(4)),
    ],
)
def test_bad_input_names_the_photo_and_counts_nothing(argument, value):
    scorer = Scorer(CLASSES)
    arguments = dict(zip(("probabilities", "masks", "truth"), photo(0), strict=True))
    with pytest.raises(ValueError, match=f"eye.jpg: {argument}"):
        scorer.add("eye.jpg", **arguments | {argument: value})
    assert scorer.rows() == []


def test_importing_touches_no_device_and_no_setting():
    code = (
        "import jax; jax.config.update('jax_platforms', 'none'); before = dict(jax.config.values);"
        "import drjax.losses, drjax.metrics; assert before.items() <= jax.config.values.items()"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
