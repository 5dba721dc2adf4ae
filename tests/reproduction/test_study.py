import json
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

import drjax
from drjax.config import Config
from drjax.data.sources import open_dataset
from drjax.errors import DrjaxError
from drjax.recipes import load_experiment, shipped_experiments
from drjax.reproduction import study
from drjax.reproduction.budgets import EXPERIMENTS, cpu_advice, recipe
from drjax.reproduction.record import outcomes
from drjax.reproduction.report import study_tables
from drjax.training.logs import seconds_a_step
from tests.manual import ROOT, at_toy_size
from tests.trees import drawing, mask_path, red_palette, save


def test_the_full_budget_is_the_shipped_experiments():
    assert all(recipe(name, "full", {}) == load_experiment(name) for name in EXPERIMENTS)


def test_the_reduced_budget_gives_each_network_the_same_pixels_and_its_own_optimiser():
    pixels = set()
    for name in EXPERIMENTS:
        full, reduced = (recipe(name, budget, {}) for budget in ("full", "reduced"))
        pixels.add(reduced.train.steps * reduced.train.batch_size * reduced.data.crop**2)
        framing = "patches" if name.endswith("patches") else "resized"
        assert (reduced.data.framing, reduced.data.scale) == (framing, 1)
        reduced.loss.correct_oversampling = False
        for part in ("model", "loss", "optimizer", "augment", "crf"):
            assert getattr(reduced, part) == getattr(full, part)
    other = recipe("fcn", "reduced", {"data.crop": "160", "train.batch_size": "4"})
    assert pixels == {other.train.steps * 4 * 160**2}


def test_a_recipe_for_a_gpu_is_given_a_command_that_suits_a_cpu(tmp_path):
    def is_for_a_gpu(config):
        return cpu_advice("mine.py", config, None) is not None

    large = {name for name in shipped_experiments() if is_for_a_gpu(load_experiment(name))}
    assert large == {*EXPERIMENTS, "lesionnet_large"} - {"faster_rcnn"}
    assert not any(is_for_a_gpu(recipe(name, "reduced", {})) for name in EXPERIMENTS)
    flags = re.findall(r"--config\.(\S+)=(\S+)", cpu_advice("mine.py", Config(), None))
    assert not is_for_a_gpu(load_experiment("fcn", dict(flags)))

    # The data is missing, so the advice came before any was prepared.
    arguments = ["--config=experiments/fcn.py", "--data=no such.zip", f"--workdir={tmp_path}"]
    stopped = subprocess.run(
        [sys.executable, "-m", "drjax.train", *arguments], capture_output=True, text=True, cwd=ROOT
    )
    assert "drjax study --budget=reduced --only=fcn --data='no such.zip'" in stopped.stderr
    assert "doesn't exist" in stopped.stderr


def test_the_pace_passes_over_a_pause(tmp_path):
    times = zip((10, 20, 30, 40, 45), (0, 5, 900, 905, 907.5), strict=True)
    lines = (json.dumps({"step": step, "time": time}) + "\n" for step, time in times)
    (tmp_path / "times.jsonl").write_text("".join(lines))
    assert seconds_a_step(tmp_path) == 0.5
    assert seconds_a_step(tmp_path / "none") is None


@pytest.fixture(scope="module")
def finished(shared_idrid, tmp_path_factory):
    top = tmp_path_factory.mktemp("study")
    with pytest.MonkeyPatch.context() as patch:
        at_toy_size(patch, top / "tiny")
        return top / "out", study(top / "out", budget="reduced", data=shared_idrid, only=["fcn"])


@pytest.fixture
def again(finished, shared_idrid, tmp_path, monkeypatch):
    at_toy_size(monkeypatch, tmp_path / "tiny")
    shutil.copytree(finished[0], tmp_path / "out")
    usual = {"budget": "reduced", "data": shared_idrid, "only": ["fcn"]}
    return lambda **changes: study(tmp_path / "out", **usual | changes)


def test_the_tables_match_a_count_of_the_models_own_masks(finished, shared_idrid):
    out, tables = finished
    dataset, model = open_dataset(shared_idrid), drjax.load(out / "runs/fcn")
    frames = [record.read() for record in dataset.samples if record.split == "test"]
    truth = np.stack([masks for _, masks in frames])
    found = np.stack([model(image).prediction.masks for image, _ in frames])
    by_title = {table.title.split(".")[0]: table for table in tables}

    def percent(parts, wholes):
        return [f"{100 * p / w:.1f}" if w else "-" for p, w in zip(parts, wholes, strict=True)]

    both, either = ((masks).sum((0, 2, 3)) for masks in (truth & found, truth | found))
    assert both.any()
    assert [cell.split()[0] for cell in by_title["Table 3"].rows[0][2:]] == percent(both, either)
    counts = np.array([[int(c.replace(",", "")) for c in r[1:]] for r in by_title["Table 7"].rows])
    assert counts.sum(0)[1:].tolist() == found.sum((0, 2, 3)).tolist()
    assert by_title["Table 1"].rows[0][1] == f"{100 * counts.trace() / counts.sum():.1f}"
    recall = percent(counts.diagonal(), counts.sum(1))
    assert by_title["Table 8"].rows[1][1:] == by_title["Table 2"].rows[0][1:] == recall
    assert "Table 5" not in by_title
    assert "Not run yet: deeplab," in (out / "study.html").read_text()


def test_a_detector_is_shown_by_its_boxes_alone(finished):
    outcome = outcomes(finished[0])["fcn"]
    boxes = {"classes": {"MA": {"iou": 0.25}}, "lesion_mean": {"iou": 0.25}, "mean_iou": 0.4}
    detector = outcome._replace(metrics=outcome.metrics | {"boxes": boxes})
    overall, by_class, _ = study_tables({"faster_rcnn": detector})
    assert overall.rows == [["faster_rcnn (boxes)", "-", "-", "40.0", "-", "-", "25.0", "-"]]
    assert by_class.rows == [["faster_rcnn (boxes)", "-", "25.0", "-", "-", "-", "-"]]


def test_it_redoes_only_what_is_missing_or_outdated(again, finished, tmp_path):
    scores = tmp_path / "out/scores/fcn"
    written = (scores / "metrics.json").stat().st_mtime_ns
    assert again() == finished[1]
    assert (scores / "metrics.json").stat().st_mtime_ns == written
    (scores / "counts.npz").unlink()
    assert again()[0] == finished[1][0]
    assert again(overrides={"train.steps": "3"})[-1].rows[0][3] == "3"
    assert (
        "fcn departs from the budget with train.steps=3"
        in (scores.parents[1] / "study.md").read_text()
    )


def test_a_corrected_mask_withdraws_all_scores_and_a_failed_run_stops_no_other(
    again, idrid, tmp_path
):
    save(red_palette(drawing(1)[1][0]), mask_path(idrid, 7, "MA"))
    (tmp_path / "out/runs/unet").mkdir()
    (tmp_path / "out/runs/unet/log.jsonl").touch()
    with pytest.raises(DrjaxError, match=r"^unet failed"):
        again(data=idrid, only=["unet", "lesionnet"])
    assert list(outcomes(tmp_path / "out")) == ["lesionnet"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"budget": "full", "only": ["simple"]}, "differs in its budget"),
        ({"split": "validation"}, "differs in its split"),
        ({"only": ["simple"], "overrides": {"data.split.scheme": "paper"}}, "in its photos"),
        ({"only": ["fnc"]}, "Unknown run 'fnc'"),
        ({"budget": "reduce"}, "Did you mean 'reduced'"),
        ({"overrides": {"data.split.folds": "3"}}, "once"),
    ],
)
def test_another_study_or_a_slip_is_refused(again, changes, message):
    with pytest.raises(DrjaxError, match=message):
        again(**changes)


def test_a_folder_with_someone_elses_runs_is_refused(tmp_path):
    (tmp_path / "runs").mkdir()
    with pytest.raises(DrjaxError, match="not written by drjax study"):
        study(tmp_path, budget="full")
