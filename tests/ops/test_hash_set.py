import jax
import numpy as np
import pytest

from drjax.ops import hash_set

insert = jax.jit(hash_set.insert)


@pytest.mark.parametrize("words", [1, 3])
def test_each_distinct_key_gets_one_slot_and_is_found_there(words):
    # Few values a word, so that keys repeat and different keys share words.
    keys = np.random.default_rng(0).integers(0, round(500 ** (1 / words)), (words, 2000), np.uint32)
    table, early, _ = insert(hash_set.empty(words, 512), keys[:, :1000], 1024)
    table, late, placed = insert(table, keys[:, 1000:], 1024)
    slots = np.concatenate([early, late])

    assert placed
    np.testing.assert_array_equal(np.asarray(table)[:, slots], keys)
    assert hash_set.occupied(table).sum() == np.unique(keys, axis=1).shape[1]
    np.testing.assert_array_equal(hash_set.find(table, keys), slots)

    keys[-1] += 1000
    assert not hash_set.occupied(table)[hash_set.find(table, keys)].any()


@pytest.mark.parametrize(("count", "fits"), [(16, True), (17, False)])
def test_says_whether_all_keys_found_room(count, fits):
    _, _, placed = insert(hash_set.empty(1, 8), np.arange(count, dtype=np.uint32)[None], 16)
    assert placed == fits
