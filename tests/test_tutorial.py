"""Runs the tutorial's commands on drawn photos, with a tiny stand-in for the shipped model."""

import json
import re
from pathlib import Path

import pytest
from PIL import Image

from drjax.data import synthetic
from tests.manual import ROOT, at_toy_size, commands, run
from tests.trees import save, save_dicom

pytestmark = pytest.mark.onnx
pytest.importorskip("jax2onnx")

PAGE = (ROOT / "docs/tutorial.md").read_text()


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
    at_toy_size(monkeypatch, tmp_path / "tiny")
    monkeypatch.chdir(tmp_path)
    write_clinic(tmp_path / "clinic")
    for line in commands("docs/tutorial.md"):
        run(line, monkeypatch)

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
