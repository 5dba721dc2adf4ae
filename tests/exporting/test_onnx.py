import json
import re
from pathlib import Path

import numpy as np
import pytest

import drjax
from drjax.classes import CLASSES
from drjax.config import ModelConfig
from drjax.data import synthetic
from drjax.errors import DrjaxError
from drjax.exporting import export
from drjax.inference.predictor import Predictor
from drjax.shipped import SAMPLE_PHOTO
from tests.helpers import assert_close, saved

pytestmark = pytest.mark.onnx
onnxruntime = pytest.importorskip("onnxruntime")
pytest.importorskip("jax2onnx")

SMALL = {"encoder": "plain", "stages": 2, "width": 4}


@pytest.mark.parametrize(
    ("network", "options"),
    [
        ("Simple", {"width": 4}),
        ("UNet", SMALL),
        ("SegNet", SMALL),
        ("FCN", {"hidden": 8}),
        ("DeepLabV3Plus", {}),
    ],
)
def test_onnxruntime_gives_jaxs_logits_at_an_odd_size(tmp_path, network, options):
    bundle, frame = (
        saved(tmp_path, model=ModelConfig(network, options)),
        synthetic.draw(0)[0][90:160, 100:191],
    )
    path = export(bundle, tmp_path / "model.onnx", size=frame.shape[:2])
    (logits,) = onnxruntime.InferenceSession(path).run(None, {"frames": frame[None]})
    assert_close(np.moveaxis(logits[0], -1, 0), Predictor.open(bundle).logits(frame), 1e-4)
    specification = json.loads((tmp_path / "model.onnx.json").read_text())
    assert specification["output"]["channels"] == ["background", *CLASSES]


def test_the_manuals_snippet_gives_the_shipped_models_masks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    export(None, "model.onnx")
    page = (Path(__file__).parents[2] / "docs/export.md").read_text()
    namespace = {"PHOTO": str(SAMPLE_PHOTO)}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], namespace)
    ours, theirs = namespace["masks"]["OD"], drjax.load()(SAMPLE_PHOTO).masks["OD"]
    assert (ours & theirs).sum() / (ours | theirs).sum() > 0.97
    with pytest.raises(DrjaxError, match=r"model\.onnx exists"):
        export(None, "model.onnx")


def test_the_detector_is_refused(tmp_path):
    with pytest.raises(DrjaxError, match="ONNX is for segmenters"):
        export(
            saved(tmp_path, model=ModelConfig("FasterRCNN", {"depth": 18})), tmp_path / "model.onnx"
        )
