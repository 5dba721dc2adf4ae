import dataclasses
import re
from pathlib import Path

import pytest

from drjax.config import Config
from drjax.recipes import shipped_experiments

ROOT = Path(__file__).parents[1]
SNIPPETS = re.findall(r"```python\n(.*?)```", (ROOT / "docs/library.md").read_text(), re.DOTALL)


def run(snippets):
    namespace = {"__name__": __name__}
    for snippet in snippets:
        exec(snippet, namespace)
    return namespace


def test_the_library_pages_snippets_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run(SNIPPETS[:-1])
    assert (tmp_path / "runs/mine/bundle/bundle.json").is_file()


def test_the_nnx_snippet_runs():
    pytest.importorskip("flax.nnx", exc_type=ImportError)
    assert run([*SNIPPETS[1:3], SNIPPETS[-1]])["trainer"].step[...] == 2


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
