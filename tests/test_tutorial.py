"""Runs the tutorial's commands on drawn photos, with a tiny stand-in for the shipped model."""

import json
import re
import shlex
import sys
from pathlib import Path

import pytest
from PIL import Image

from drjax import __main__, evaluate, export, predict, prepare, shipped, train
from drjax.config import ModelConfig
from drjax.data import synthetic
from tests.helpers import card, saved
from tests.trees import save, save_dicom

pytestmark = pytest.mark.onnx
pytest.importorskip("jax2onnx")

PAGE = (Path(__file__).parents[1] / "docs/tutorial.md").read_text()
COMMANDS = "".join(re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL)).splitlines()
SHORTER = ["--config.train.steps=2", "--config.data.crop=32", "--config.data.margin=0"]


def write_clinic(root):
    for number in range(12):
        photo, planes = synthetic.draw(number)
        stem, size = (
            f"P{number // 2:02}_{('left', 'right')[number % 2]}",
            (320 + 20 * number, 256 + 16 * number),
        )
        save(
            Image.fromarray(photo).resize(size),
            root / f"images/{stem}.{('jpg', 'TIF', 'png')[number % 3]}",
        )
        for name, plane in (("haemorrhages", planes[1]), ("drusen", planes[2])):
            save(Image.fromarray(plane).resize(size), root / f"masks/{name}/{stem}.png")
    (root / "images/P00_left.jpg").unlink()
    save_dicom(synthetic.draw(0)[0], root / "images/P00_left.dcm")


def test_the_tutorial(tmp_path, monkeypatch):
    model = ModelConfig("Simple", {"width": 4, "depth": 1}, head="sigmoid")
    framing = card(model, "retina", 0.15).preprocessing
    monkeypatch.setattr(
        shipped, "BUNDLE", saved(tmp_path / "tiny", model=model, preprocessing=framing)
    )
    for command in (evaluate, export, predict, prepare, train):
        monkeypatch.setattr(command, "set_up_process", lambda **_: None)
    monkeypatch.chdir(tmp_path)
    write_clinic(tmp_path / "clinic")
    for line in COMMANDS:
        monkeypatch.setattr(
            sys, "argv", shlex.split(line) + SHORTER * line.startswith("drjax train")
        )
        assert __main__.main() == 0, line

    for path in re.findall(r"`(\w+/[\w/]+\.\w+)`", PAGE):
        assert Path(path).is_file()
    assert json.loads(Path("clinic.onnx.json").read_text())["output"]["channels"] == [
        "haemorrhages",
        "drusen",
    ]
    assert Image.open("results/masks/P05_right_drusen.png").size == (540, 432)
    assert (
        "Only the classes that all have are compared: HE"
        in Path("comparison/comparison.md").read_text()
    )
    photos = [
        json.loads(Path(f"scores/{n}/metrics.json").read_text())["photos"]
        for n in ("folds", "ensemble")
    ]
    assert photos == [10, 2]
