import hashlib
import http.server
import threading

import huggingface_hub.constants
import numpy as np
import pytest

import drjax
from drjax.data import synthetic
from drjax.errors import DrjaxError
from tests.helpers import saved

PHOTO = synthetic.draw(0)[0]


def test_members_of_any_scale_and_class_order_are_averaged(tmp_path):
    classes = ("disc", "se", "hard exudates", "HE", "MA")
    first = saved(tmp_path / "a", 1)
    second = saved(
        tmp_path / "b", 2, scale=0.5, classes=classes, thresholds=dict.fromkeys(classes, 0.7)
    )
    one, two, both = (
        drjax.load(model)(PHOTO).prediction for model in (first, second, [first, second])
    )
    mean = (one.probabilities + two.probabilities[::-1]) / 2
    np.testing.assert_allclose(both.probabilities, mean, atol=1e-6)
    assert 0 < both.masks.mean() < 1
    assert (both.masks != (mean > 0.6)).mean() < 1e-5


@pytest.mark.parametrize("head", ["sigmoid", "softmax"])
def test_a_model_with_itself_is_that_model(tmp_path, head):
    model = saved(tmp_path, 3, head)
    alone, twice = drjax.load(model)(PHOTO), drjax.load([model, model])(PHOTO)
    assert alone.lesions
    assert (alone.prediction.masks != twice.prediction.masks).mean() < 1e-5


def test_members_with_other_classes_are_refused(tmp_path):
    with pytest.raises(DrjaxError, match="need the same classes"):
        drjax.load([saved(tmp_path / "a", 1), saved(tmp_path / "b", 1, classes=("MA",))])


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A stand-in for Hugging Face on loopback, which holds lab/lesions."""
    bundle, asked = saved(tmp_path / "bundle", 1), []

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            asked.append(self.path)
            if not self.path.startswith("/lab/lesions/resolve/"):
                return self.send_error(404)
            content = (bundle / self.path.rpartition("/")[2]).read_bytes()
            self.send_response(200)
            self.send_header("X-Repo-Commit", "a" * 40)
            self.send_header("ETag", hashlib.sha256(content).hexdigest())
            self.send_header("Content-Length", len(content))
            self.end_headers()
            return content

        def do_GET(self):
            self.wfile.write(self.do_HEAD() or b"")

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        address = f"http://127.0.0.1:{server.server_port}"
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", address)
        monkeypatch.setattr(huggingface_hub.constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield bundle, asked
        server.shutdown()


def test_a_hugging_face_name_is_fetched_and_a_slip_in_a_local_path_is_not(
    hub, tmp_path, monkeypatch
):
    bundle, asked = hub
    monkeypatch.chdir(tmp_path)
    with pytest.raises(DrjaxError, match="neither a bundle"):
        drjax.load("bundle/typo")
    assert not asked
    assert drjax.load("lab/lesions@v1").predictor.card == drjax.load(bundle).predictor.card
    assert "/lab/lesions/resolve/v1/bundle.json" in asked
    with pytest.raises(DrjaxError, match="lab/gone is no folder here, and Hugging Face gives no"):
        drjax.load("lab/gone")
