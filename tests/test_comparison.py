import csv
import shutil

import numpy as np
import pytest
from scipy import stats

from drjax.comparison import compare
from drjax.errors import DrjaxError
from drjax.evaluation import evaluate
from drjax.reports.comparison import comparison_tables
from tests.trees import drawing, save

NUMBERS = range(24)
TRUTH = np.stack([drawing(number)[1][1] for number in NUMBERS])
_RNG = np.random.default_rng(0)
# The two eyes of a patient are alike in how hard they are.
_NOISE = _RNG.random(TRUTH.shape) / np.repeat(_RNG.uniform(0.001, 0.03, 12), 2)[:, None, None]
MASKS = {"plain": TRUTH | (_NOISE < 1), "=a_b & <i>|": TRUTH | (_NOISE < 0.6)}


def stem(number):
    return f"p{number // 2:02}_{('left', 'right')[number % 2]}"


@pytest.fixture(scope="module")
def top(tmp_path_factory):
    top = tmp_path_factory.mktemp("comparison")
    for number in NUMBERS:
        save(drawing(number)[0], top / f"set/images/{stem(number)}.png")
        save(TRUTH[number], top / f"set/masks/bleed/{stem(number)}.png")
    for name, masks in MASKS.items():
        for number in NUMBERS:
            save(masks[number], top / "masks" / name / f"{stem(number)}_bleed.png")
        evaluate(top / "set", predictions=top / "masks" / name, split="all", out=top / name)
    return top


def test_paired_differences_match_scipys_bootstrap_over_patients(top):
    def dice(masks, patients):
        chosen = np.concatenate([2 * patients, 2 * patients + 1])
        hits, sizes = (masks & TRUTH).sum((1, 2)), masks.sum((1, 2)) + TRUTH.sum((1, 2))
        return 2 * hits[chosen].sum() / sizes[chosen].sum()

    def difference(patients):
        first, second = (dice(masks, patients) for masks in MASKS.values())
        return second - first

    comparison = compare([top / name for name in MASKS])
    assert (comparison.photos, comparison.groups, comparison.cautions) == (24, 12, [])
    _, row = (r for r in comparison.rows if (r["class"], r["score"]) == ("bleed", "dice"))
    assert row["difference"] == pytest.approx(difference(np.arange(12)))
    oracle = stats.bootstrap(
        [np.arange(12)], difference, n_resamples=1000, method="percentile", random_state=1
    )
    interval = row["difference_low"], row["difference_high"]
    assert interval == pytest.approx(tuple(oracle.confidence_interval), abs=0.003)
    assert np.ptp(interval) < (row["high"] - row["low"]) / 3


def test_names_stay_text_in_all_four_files(top, tmp_path):
    compare([top / name for name in MASKS], tmp_path)
    assert "=a_b &amp; &lt;i&gt;|" in (tmp_path / "comparison.html").read_text()
    assert r"=a\_b \& \<i\>\|" in (tmp_path / "comparison.md").read_text()
    assert (
        r"=a\_b \& \textless{}i\textgreater{}\textbar{}"
        in (tmp_path / "comparison.tex").read_text()
    )
    with (tmp_path / "comparison.csv").open() as file:
        assert {row["evaluation"] for row in csv.DictReader(file)} == {"plain", "'=a_b & <i>|"}


def test_other_photos_other_masks_and_unfinished_evaluations_are_refused(top, tmp_path):
    evaluate(top / "set", predictions=top / "masks/plain", out=tmp_path / "other")
    with pytest.raises(DrjaxError, match=r"scored different photos \(24 and 4\)"):
        compare([top / "plain", tmp_path / "other"])
    root = shutil.copytree(top / "set", tmp_path / "set")
    save(TRUTH[0], root / "masks/bleed/p03_left.png")
    evaluate(root, predictions=top / "masks/plain", split="all", out=tmp_path / "other")
    with pytest.raises(DrjaxError, match=r"different bleed masks of p03_left\.png"):
        compare([top / "plain", tmp_path / "other"])
    (tmp_path / "other/counts.npz").write_bytes(b"cut")
    with pytest.raises(DrjaxError, match="holds no whole evaluation"):
        compare([top / "plain", tmp_path / "other"])


def test_seeds_get_their_mean_and_deviation_and_the_curves_their_names(top, tmp_path):
    names = ["$a$_seed0", "$a$_seed1"]
    for name, source in zip(names, MASKS, strict=True):
        shutil.copytree(top / source, tmp_path / name)
    comparison = compare([tmp_path / name for name in names], tmp_path / "out")
    tables = {table.title: table for table in comparison_tables(comparison)}
    dice = [200 * TRUTH.sum() / (masks.sum() + TRUTH.sum()) for masks in MASKS.values()]
    cell = f"{np.mean(dice):.1f} ± {np.std(dice, ddof=1):.1f}"
    seeds = tables["Dice score (%): mean ± standard deviation over seeds"]
    assert seeds[1:] == (["Model", "bleed", "Lesion mean"], [["$a$ (2 seeds)", cell, cell]])
    assert tables["Lesion sensitivity (%)"].rows == [[name, "100.0"] for name in names]
    assert ">$a$_seed1<" in (tmp_path / "out/froc.svg").read_text()
    assert (tmp_path / "out/precision_recall.pdf").read_bytes().startswith(b"%PDF")
