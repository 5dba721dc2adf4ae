"""Reads the commands out of the manual's pages, and runs them at toy size."""

import re
import shlex
import sys
from pathlib import Path

from drjax import __main__, recipes, shipped
from drjax._io import command
from drjax.config import ModelConfig
from drjax.reports import pictures
from drjax.reproduction import budgets
from tests.helpers import card, saved

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
_TOY_SCALES = {"full": 1, "resized": 1 / 16, "patches": 1 / 32, "retina": 0.1}


def blocks(page, language):
    fenced = re.findall(r"^```(\w*)\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.M)
    return [text for kind, text in fenced if kind == language]


def commands(page, language="sh"):
    lines = "".join(blocks(page, language)).replace("\\\n", "").splitlines()
    return [line.removeprefix(".venv/bin/") for line in lines]


def run(line, monkeypatch):
    monkeypatch.setattr(sys, "argv", shlex.split(line, comments=True))
    assert sys.argv[0] == "drjax"
    assert __main__.main() == 0, line


def at_toy_size(monkeypatch, folder):
    """Once a recipe and its overrides are checked, a tiny network takes two steps in its place."""
    apply_overrides = recipes.apply_overrides

    def shrink(config, overrides):
        apply_overrides(config, overrides)
        data, train = config.data, config.train
        config.model = ModelConfig("Simple", {"width": 4, "depth": 1}, head=config.model.head)
        data.scale = 1 if config.start_from else _TOY_SCALES[data.framing]
        data.crop, data.margin, data.lesion_free.photos = 32, 0, ()
        train.steps, train.batch_size, train.log_every = (
            min(int(overrides.get("train.steps", 2)), 3),
            2,
            1,
        )

    monkeypatch.setattr(pictures, "_OUTCOME_WIDTH", 64)
    for module in (recipes, budgets):
        monkeypatch.setattr(module, "apply_overrides", shrink)
    model = ModelConfig("Simple", {"width": 4, "depth": 1}, head="sigmoid")
    framing = card(model, "retina", _TOY_SCALES["retina"]).preprocessing
    monkeypatch.setattr(shipped, "BUNDLE", saved(folder, model=model, preprocessing=framing))
    for main in __main__._COMMANDS.values():
        if getattr(module := sys.modules[main.__module__], "set_up_process", None):
            assert module.set_up_process is command.set_up_process
            monkeypatch.setattr(module, "set_up_process", lambda **_: None)
