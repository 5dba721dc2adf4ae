import dataclasses
import json
import shutil

import filelock
import pytest

from drjax.errors import DrjaxError
from drjax.evaluation import evaluate
from drjax.inference.model import Model
from drjax.prediction import outputs, predict_photos
from tests.helpers import saved
from tests.trees import drawing, save, write_own


@dataclasses.dataclass
class Calls:
    top: object
    count: int = 0

    def __call__(self, **options):
        """How many photos went through the model."""
        self.count = 0
        options = {"model": self.top / "model"} | options
        predict_photos(self.top / "set/images", self.top / "out", **options)
        return self.count


@pytest.fixture
def predict(tmp_path, monkeypatch):
    write_own(tmp_path / "set", range(1, 7))
    saved(tmp_path / "model", 1)
    calls, run = Calls(tmp_path), Model.analyse

    def counted(model, photo, **options):
        calls.count += 1
        return run(model, photo, **options)

    monkeypatch.setattr(Model, "analyse", counted)
    return calls


def contents(folder):
    return {f.relative_to(folder): f.read_bytes() for f in folder.rglob("[!.]*") if f.is_file()}


def test_a_stopped_call_is_not_taken_for_finished_and_continues(predict, tmp_path, monkeypatch):
    predict()
    whole = contents(tmp_path / "out")
    shutil.rmtree(tmp_path / "out")
    write = outputs.write_bytes

    def failing(path, content):
        if path.name == "eye4_EX.png":
            raise KeyboardInterrupt
        write(path, content)

    with monkeypatch.context() as patch:
        patch.setattr(outputs, "write_bytes", failing)
        with pytest.raises(KeyboardInterrupt):
            predict()
    assert not list((tmp_path / "out").glob("*.csv"))
    with pytest.raises(DrjaxError, match="predict has not finished"):
        evaluate(tmp_path / "set", predictions=tmp_path / "out/masks", split="all")
    assert 1 <= predict() <= 3
    assert contents(tmp_path / "out") == whole


def test_nothing_is_reused_from_another_model_setting_or_version_of_a_photo(predict, tmp_path):
    assert (predict(), predict()) == (6, 0)
    save(drawing(9)[0], tmp_path / "set/images/eye1.png")
    (tmp_path / "out/masks/eye2_MA.png").unlink()
    (tmp_path / "out/overlays/eye3.jpg").write_bytes(b"")
    assert predict() == 3
    assert (predict(tta=True), predict(tta=True, probabilities=True), predict()) == (6, 6, 6)
    saved(tmp_path / "model", 2)
    assert predict() == 6
    card = json.loads((tmp_path / "model/bundle.json").read_text())
    (tmp_path / "model/bundle.json").write_text(json.dumps(card | {"one_disc": True}))
    assert predict() == 6
    assert predict(model=saved(tmp_path / "other", 1, classes=("MA",))) == 6
    assert len(list((tmp_path / "out/masks").iterdir())) == 6


def test_two_calls_do_not_write_into_one_folder(predict, tmp_path):
    lock = filelock.FileLock(tmp_path / "out/.predict.lock")
    with lock, pytest.raises(DrjaxError, match="Another process is predicting"):
        predict()
