import numpy as np
import pytest

from drjax.data import frame_store
from drjax.data.dataset import Sample
from tests.trees import drawing


@pytest.mark.parametrize(("room", "expected"), [(1e9, [1, 2, 3]), (1, [1, 2, 3, 2, 3])])
def test_frames_come_back_whole_and_are_decoded_once_while_there_is_room(
    monkeypatch, room, expected
):
    monkeypatch.setattr(frame_store, "_MOST_BYTES", room)
    reads = []

    def sample(number):
        def read_image():
            reads.append(number)
            return drawing(number)[0]

        return Sample("", "train", "", (), read_image, lambda size: drawing(number)[1])

    store = frame_store.FrameStore(list(map(sample, range(4))))
    for index in (1, 2, 3, 1, 2, 3):
        image, masks = store.read(index, slice(5, 90), slice(13, 150))
        np.testing.assert_array_equal(image, drawing(index)[0][5:90, 13:150])
        np.testing.assert_array_equal(masks, drawing(index)[1][:, 5:90, 13:150])
    assert reads == expected
