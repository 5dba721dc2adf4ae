"""Every command keeps the files in its folder that are not as it wrote them."""

import pytest

from drjax import compare as compare_command
from drjax.errors import DrjaxError
from drjax.evaluation import evaluate
from drjax.preparation import prepare
from drjax.training import train
from tests.helpers import saved
from tests.trees import tiny_config, write_own


def evaluating(top, again):
    evaluate(top / "set", model=saved(top / "model", again), split="all", out=top / "out")


def preparing(top, again):
    prepare(top / "set", config=tiny_config(), out=top / "out")


def training(top, again):
    train(tiny_config(steps=2 + again), top / "out", data=top / "set")


@pytest.mark.parametrize(
    ("command", "name"),
    [
        (evaluating, "per_image.csv"),
        (preparing, "contact_sheet_1.jpg"),
        (training, "bundle/bundle.json"),
    ],
)
def test_an_edited_file_stops_the_next_call(tmp_path, command, name):
    write_own(tmp_path / "set", range(1, 5))
    command(tmp_path, again=0)
    command(tmp_path, again=1)
    file = tmp_path / "out" / name
    file.write_bytes(edited := file.read_bytes() + b"\n")
    with pytest.raises(DrjaxError, match="is not as drjax wrote it"):
        command(tmp_path, again=2)
    assert file.read_bytes() == edited


def test_compare_spares_a_papers_own_table(tmp_path, capsys, monkeypatch):
    write_own(tmp_path / "set", range(1, 3))
    for seed in (1, 2):
        evaluating(tmp_path, seed)
        (tmp_path / "out").rename(tmp_path / str(seed))
    (tmp_path / "paper").mkdir()
    (tmp_path / "paper/comparison.tex").write_text("Mine")
    monkeypatch.setattr(compare_command, "set_up_process", lambda: None, raising=False)
    assert compare_command.main([f"{tmp_path}/1", f"{tmp_path}/2", f"--out={tmp_path}/paper"]) == 1
    assert "comparison.tex was not written by drjax compare" in capsys.readouterr().err
    assert (tmp_path / "paper/comparison.tex").read_text() == "Mine"
