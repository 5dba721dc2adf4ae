import numpy as np
import pytest

from drjax.data import frame_store
from drjax.data.dataset import Frame
from tests.trees import drawing


@pytest.mark.parametrize(("room", "expected"), [(1e9, [1, 2, 3]), (1, [1, 2, 3, 2, 3])])
def test_frames_come_back_whole_and_are_decoded_once_while_there_is_room(
    monkeypatch, room, expected
):
    monkeypatch.setattr(frame_store, "_MOST_BYTES", room)
    reads = []

    def read(index):
        reads.append(index)
        return Frame(drawing(index)[0], np.packbits(drawing(index)[1], -1), soft=False)

    store = frame_store.FrameStore(read)
    for index in (1, 2, 3, 1, 2, 3):
        frame = store(index)
        np.testing.assert_array_equal(frame.image, drawing(index)[0])
        np.testing.assert_array_equal(frame.planes(), drawing(index)[1])
    assert reads == expected
