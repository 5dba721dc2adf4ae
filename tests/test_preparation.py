import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from drjax import prepare as command
from drjax.config import Config, DataConfig
from drjax.data.sources import open_dataset
from drjax.errors import DrjaxError
from drjax.prediction.inputs import find_photos
from drjax.preparation import prepare
from tests.trees import drawing, save, write_own


def recipe(scale=0.15):
    return Config(data=DataConfig(framing="retina", scale=scale))


def test_counts_duplicates_and_the_contact_sheet(tmp_path):
    root = write_own(tmp_path / "set")
    save(drawing(3)[0], root / "images/again.jpg")
    survey = prepare(root, config=recipe(), out=root / "checked")
    assert json.loads((root / "checked/prepare.json").read_text()) == survey
    assert (survey["problems"], survey["duplicates"]) == ([], [["again.jpg", "eye3.png"]])
    assert survey["without_lesions"] == ["again.jpg"]
    masks = [drawing(number)[1][3] for number in range(1, 9)]
    assert survey["classes"]["SE"] == {
        "graded": 9,
        "holding": sum(mask.any() for mask in masks),
        "lesions": sum(ndimage.label(mask, np.ones((3, 3)))[1] for mask in masks),
        "lost": 0,
        "pixels": np.sum(masks),
    }
    assert Image.open(root / "checked/contact_sheet_1.jpg").width == 2400
    assert not any("checked" in photo.name for photo in find_photos([root]))
    assert prepare(root, config=recipe(), out=root / "checked") == survey


def test_a_dot_is_lost_at_a_coarse_scale_and_a_blot_is_not(tmp_path):
    mask = np.zeros((120, 170), bool)
    mask[40:52, 60:72] = mask[80, 100] = True
    save(drawing(1)[0], tmp_path / "images/eye.png")
    save(mask, tmp_path / "masks/eye_HE.png")
    for scale, lost in ((0.05, 1), (0.5, 0)):
        counts = prepare(tmp_path, config=recipe(scale), out=tmp_path / "out")["classes"]["HE"]
        assert (counts["lesions"], counts["lost"]) == (2, lost)


def test_all_problems_come_at_once(tmp_path, capsys, monkeypatch):
    root = write_own(tmp_path / "set", photo="images/train/{}.png")
    write_own(root, [9], photo="images/test/{}.png")
    save(drawing(6)[0], root / "images/test/copy.jpg")
    save(drawing(7)[0][..., 1], root / "images/train/eye7.png")
    save(np.eye(9, dtype=bool), root / "masks/MA/orphan.png")
    save(np.eye(9, dtype=bool), root / "masks/MA/eye2.png")
    save(np.ones((120, 170), bool), root / "masks/HE/eye2.png")
    (root / "images/train/eye4.png").write_bytes(b"")
    monkeypatch.setattr(command, "set_up_process", lambda: None)
    assert command.main([f"--data={root}", f"--out={tmp_path}/out"]) == 1
    shown = capsys.readouterr()
    causes = (
        *(
            "orphan.png has no photo",
            "eye2.png is 9x9",
            "eye2.png marks the whole",
            "eye4.png: not an",
        ),
        *("copy.jpg (test) and eye6.png (train)", "No retina was found in eye7.png"),
    )
    assert [cause for cause in causes if cause not in shown.err] == []
    assert "6 problem(s)" in shown.err
    assert "8 photos" in shown.out


def test_a_users_file_is_not_overwritten(tmp_path):
    save(drawing(1)[0], tmp_path / "contact_sheet_1.jpg")
    with pytest.raises(DrjaxError, match="not written by drjax prepare"):
        prepare("synthetic", config=recipe(), out=tmp_path)


_KILLED_MIDWAY = """
import os, sys
from drjax.data import sources
from drjax.data.dataset import Sample
read = Sample.read
def dying(photo):
    return os.kill(os.getpid(), 9) if photo.name == "eye9.png" else read(photo)
Sample.read = dying
sources.open_dataset(sys.argv[1])
"""


def test_a_killed_build_leaves_nothing_that_two_prepares_at_once_take_for_finished(
    tmp_path, empty_cache
):
    root = write_own(tmp_path / "set", range(1, 21))
    assert subprocess.run([sys.executable, "-c", _KILLED_MIDWAY, root]).returncode == -9
    assert 0 < len(list(empty_cache.rglob("*.zip"))) < 20
    flags = [f"--data={root}", f"--out={tmp_path}/out", "--config.data.scale=0.15"]
    both = [subprocess.Popen([sys.executable, "-m", "drjax.prepare", *flags]) for _ in range(2)]
    assert [process.wait() for process in both] == [0, 0]
    assert not list(empty_cache.rglob("leases/*"))
    dataset = open_dataset(root)
    assert (
        len(dataset.samples)
        == json.loads((tmp_path / "out/prepare.json").read_text())["photos"]
        == 20
    )
    np.testing.assert_array_equal(dataset.samples[-1].read()[1], drawing(9)[1])
