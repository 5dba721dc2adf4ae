"""Runs the manual's `sh` blocks on drawn photos in IDRiD's layout."""

import json
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from benchmarks.__main__ import parse_options
from drjax import __main__
from drjax.recipes import load_experiment
from drjax.reproduction.budgets import EXPERIMENTS
from tests.manual import PAGES, at_toy_size, blocks, commands, run
from tests.trees import write_healthy, write_own

WRITES = {"predict": "report.html", "evaluate": "metrics.json", "study": "study.html"}
WRITES |= {"prepare": "prepare.json", "compare": "comparison.html", "export": "bundle.json"}


@pytest.mark.slow
def test_every_runnable_command_runs_in_its_pages_order(shared_idrid, tmp_path, monkeypatch):
    at_toy_size(monkeypatch, tmp_path / "tiny")
    monkeypatch.chdir(tmp_path)
    shutil.make_archive("A. Segmentation", "zip", shared_idrid.parent)
    write_healthy(Path("B. Disease Grading"))
    write_own(Path("clinic"))
    lines = [line for page in PAGES if page.stem != "tutorial" for line in commands(page)]
    for line in dict.fromkeys(lines):
        run(line, monkeypatch)
        if out := re.search(r"--out=(\S+)", line):
            assert Path(out[1], WRITES[line.split()[1]]).is_file(), line
    assert {line.split()[1] for line in lines} >= {"train", "evaluate", "predict", "study"}

    tables = Path("study/study.md").read_text()
    assert re.findall(r"\*\*Table (\d+)", tables) == list(map(str, range(1, 12)))
    assert all(f"| {name} |" in tables.replace("\\", "") for name in EXPERIMENTS)
    figures = re.findall(r'src="(figures/[^"]+)"', Path("study/study.html").read_text())
    assert {name.split("_")[1][0] for name in figures} == set("45678")
    assert all(Path("study", name).is_file() for name in figures)
    assert json.loads(Path("study/study.json").read_text())["budget"] == "reduced"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_other_commands_are_synopses_or_need_other_machines_and_their_flags_exist(page):
    for line in commands(page, ""):
        if "-m benchmarks " in f"{line} ":
            parse_options(shlex.split(line.partition("-m benchmarks")[2], comments=True))
        elif found := re.search(r"\bdrjax (\w+) (.*)", line):
            assert re.search(r"\[--|[ =][A-Z_]{3,}\b|--coordinator|srun |pip install", line), line
            known = sys.modules[__main__._COMMANDS[found[1]].__module__]._FLAGS
            for flag in re.findall(r"--(\w+)(?![\w.])", found[2]):
                assert flag in known or flag.removeprefix("no") in known, line


def test_the_recipe_and_scorer_snippets_run(tmp_path):
    (recipe := tmp_path / "mine.py").write_text(blocks("docs/config.md", "python")[0])
    assert load_experiment(recipe).loss.soft_iou == 1
    exec(blocks("docs/metrics.md", "python")[0], namespace := {})
    assert namespace["scorer"].summary()["photos"] == 1
