import dataclasses
import re
import shutil
from pathlib import Path

import pytest
import tensorflow_datasets as tfds

from drjax.config import Config
from drjax.recipes import shipped_experiments
from tests.manual import blocks

ROOT = Path(__file__).parents[1]
SNIPPETS = blocks("docs/library.md", "python")


def run(snippets):
    namespace = {"__name__": __name__}
    for snippet in snippets:
        exec(snippet, namespace)
    return namespace


@pytest.mark.slow
@pytest.mark.optimised
def test_the_library_pages_snippets_run(shared_idrid, empty_cache, tmp_path, monkeypatch):
    shutil.make_archive(
        empty_cache / "downloads/manual/A. Segmentation", "zip", shared_idrid.parent
    )
    monkeypatch.setattr(tfds.core.constants, "DATA_DIR", str(empty_cache))
    monkeypatch.chdir(tmp_path)
    assert run(SNIPPETS[:-1])["state"].step == 4
    assert (tmp_path / "runs/mine/bundle/bundle.json").is_file()


@pytest.mark.slow
@pytest.mark.optimised
def test_the_readmes_snippet_runs():
    assert run(blocks("README.md", "python"))["probabilities"].shape == (1411, 1411, 5)


def test_fine_tuning_and_scoring_take_25_lines():
    assert len(SNIPPETS[2].splitlines()) <= 25


@pytest.mark.optimised
@pytest.mark.slow
def test_the_snippets_of_the_released_manual_still_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run(blocks("tests/stored/library_0_4_0.md", "python"))["metrics"]["photos"] == 12


def test_the_nnx_snippet_runs():
    imports = [line for line in SNIPPETS[2].splitlines() if "import " in line]
    assert run(["import jax", *imports, SNIPPETS[4], SNIPPETS[-1]])["trainer"].step[...] == 2


def field_names(section, prefix=""):
    for field in dataclasses.fields(section):
        value = getattr(section, field.name)
        if dataclasses.is_dataclass(value):
            yield from field_names(value, f"{prefix}{field.name}.")
        else:
            yield prefix + field.name


def test_every_config_field_and_experiment_is_documented():
    page = (ROOT / "docs/config.md").read_text()
    names = [*field_names(Config()), *shipped_experiments()]
    assert [name for name in names if f"`{name}`" not in page] == []


def test_links_between_pages_hold():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for target, section in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)", page.read_text()):
            linked = page.parent / target if target else page
            assert linked.exists(), (page, target)
            if section:
                titles = re.findall(r"^#+ (.*)", linked.read_text().lower(), re.MULTILINE)
                assert section in [re.sub(r"[^\w -]", "", t).replace(" ", "-") for t in titles], (
                    page
                )
