"""The index finds every fingerprint that it holds, and no other."""

import numpy as np
import pyarrow as pa

from syncline.delta.fingerprints import FINGERPRINT, FingerprintIndex


def as_fingerprints(words):
    return pa.Array.from_buffers(FINGERPRINT, len(words), [None, pa.py_buffer(words)])


def test_entries_that_share_a_slot_are_all_found():
    count = 150_000
    words = np.random.default_rng(1).integers(0, 2**64, (count, 2), np.uint64)
    twice = np.concatenate([words, words[:10]])
    index = FingerprintIndex(as_fingerprints(twice), np.arange(len(twice), dtype=np.int32) % count)
    found = index.find(as_fingerprints(words))
    assert (found >= 0).all() and (index.positions[found] == np.arange(count)).all()
    for half in (0, 1):
        others = words.copy()
        others[:, half] ^= np.uint64(1)
        assert (index.find(as_fingerprints(others)) == -1).all()
