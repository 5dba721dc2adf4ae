"""A hash set of fixed size that inserts and finds whole arrays of keys at once.

A key is one or more 32-bit words along the first axis, because JAX has no 64-bit integers by
default. The set keeps an array of slots for each word, and probes them quadratically.
"""

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Int32, Shaped, UInt32

VACANT = np.uint32(2**32 - 1)
"""Marks a free slot, so no key may begin with this word."""

Table = tuple[UInt32[Array, " slots"], ...]
Keys = UInt32[Array, "words *keys"]
Slots = Int32[Array, "*keys"]


def empty(words: int, capacity: int) -> Table:
    """Makes a set that `capacity` keys leave at least half free."""
    # Quadratic probing visits every slot only if their number is a power of two.
    return (jnp.full(1 << (2 * capacity - 1).bit_length(), VACANT),) * words


def occupied(table: Table) -> Bool[Array, " slots"]:
    """Says which slots hold a key."""
    return table[0] != VACANT


def insert(
    table: Table, keys: Keys, max_probes: int | Int32[Array, ""]
) -> tuple[Table, Slots, Bool[Array, ""]]:
    """Adds keys, which may repeat. Returns the set, their slots and whether all found room."""
    State = tuple[Table, Slots, Array, Array]

    def probe(state: State) -> State:
        table, slots, _, probes = state
        claims = take(table[0], slots) == VACANT
        matches = jnp.ones_like(claims)
        # Rivals for a slot are thinned out word by word, so it never holds parts of two keys.
        updated = []
        for stored, word in zip(table, keys, strict=True):
            targets = jnp.where(claims & matches, slots, len(stored))
            updated.append(stored.at[targets].set(word, mode="drop", wrap_negative_indices=False))
            matches &= take(updated[-1], slots) == word
        return tuple(updated), _advance(table, slots, matches, probes), matches.all(), probes + 1

    start = table, _home(table, keys), jnp.bool_(False), jnp.int32(0)
    table, slots, placed, _ = lax.while_loop(
        lambda state: ~state[2] & (state[3] < max_probes), probe, start
    )
    return table, slots, placed


def find(table: Table, keys: Keys) -> Slots:
    """Finds each key's slot, or a free slot if the key is absent. The set must not be full."""
    State = tuple[Slots, Array, Array]

    def probe(state: State) -> State:
        slots, _, probes = state
        matches = jnp.ones(slots.shape, bool)
        for stored, word in zip(table, keys, strict=True):
            matches &= take(stored, slots) == word
        settled = matches | (take(table[0], slots) == VACANT)
        return _advance(table, slots, settled, probes), settled.all(), probes + 1

    start = _home(table, keys), jnp.bool_(False), jnp.int32(0)
    return lax.while_loop(lambda state: ~state[1], probe, start)[0]


def take(rows: Shaped[Array, "rows ..."], indices: Int32[Array, "..."]) -> Shaped[Array, "..."]:
    """Returns `rows[indices]` for indices known to be in range, without checking them."""
    return rows.at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _home(table: Table, keys: Keys) -> Slots:
    mixed = jnp.zeros_like(keys[0])
    for word in keys:
        # Fibonacci hashing: the top bits of the product spread neighbouring keys evenly.
        mixed = ((mixed ^ (mixed >> 15)) + word) * np.uint32(0x9E3779B1)
    slot_bits = len(table[0]).bit_length() - 1
    return (mixed >> (32 - slot_bits)).astype(jnp.int32)


def _advance(
    table: Table, slots: Slots, settled: Bool[Array, "*keys"], probes: Int32[Array, ""]
) -> Slots:
    return jnp.where(settled, slots, (slots + probes + 1) & (len(table[0]) - 1))
