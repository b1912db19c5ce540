"""128-bit fingerprints of records as a file has them, and an index that finds their rows of the snapshot."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from xxhash import xxh3_128_digest

from .arrays import Positions
from .hashing import Hashes

FINGERPRINT = pa.binary(16)
_HASHED_TOGETHER = 4096  # so many records stay in the processor's cache
_INDEXED_TOGETHER = 1 << 17  # so that building an index takes little memory beside it
_LEAST_SLOTS = 1 << 18
_MOST_TABLES = 10  # a billion entries need nine. One that is left out is only parsed again.
_ODD = 0x9E3779B97F4A7C15


class CannotSkip(Exception):
    """Records were skipped by their fingerprints, and that may have changed the result. All must be read again."""


def fingerprints_of(records: pa.Array, layout: str) -> pa.Array:
    """Returns a fingerprint of each record's bytes. `layout` describes all else that decides what its cells are."""
    records = records.view(pa.large_binary())
    digests = []
    for start in range(0, len(records), _HASHED_TOGETHER):
        texts = records.slice(start, _HASHED_TOGETHER).to_numpy(zero_copy_only=False)  # quicker than a list
        digests.append(b"".join(map(xxh3_128_digest, texts)))
    salt = np.frombuffer(xxh3_128_digest(layout.encode()), np.uint64)
    words = np.frombuffer(b"".join(digests), np.uint64).reshape(-1, 2) ^ salt
    return pa.Array.from_buffers(FINGERPRINT, len(records), [None, pa.py_buffer(words)])


def with_shapes(fingerprints: pa.Array, shapes: Hashes) -> pa.Array:
    """Returns the fingerprints as structs, each with a number that its reader wants back when the record is known."""
    return pa.StructArray.from_arrays([fingerprints, pa.array(shapes)], ["fingerprint", "shape"])


class FingerprintIndex:
    """Finds the entry of each known record, and by that the row of the snapshot that it equals.

    It is a series of hash tables. The entries that lose their slot to another in one table go on to the next.
    """

    def __init__(self, fingerprints: pa.Array, positions: NDArray[np.int32], shapes: Hashes | None = None) -> None:
        """There must be at least one entry."""
        self.positions = positions  # by entry
        self.shapes = shapes
        self._words = _words_of(fingerprints)
        self._tables: list[NDArray[np.int32]] = []
        entries = np.arange(len(positions), dtype=np.int32)
        while len(entries) and len(self._tables) < _MOST_TABLES:
            entries = self._add_table(entries)

    def find(self, fingerprints: pa.Array) -> Positions:
        """Returns each record's entry; -1 for a record that is not known."""
        found = np.full(len(fingerprints), -1)
        records = np.arange(len(fingerprints))
        words = _words_of(fingerprints)
        for level, table in enumerate(self._tables):
            entries = table.take(_slots(words[:, 0], level, len(table)))
            differences = self._words.take(entries, axis=0) ^ words
            misses = np.flatnonzero(differences[:, 0] | differences[:, 1])
            entries[misses] = -1
            found[records] = entries
            records = records[misses]
            words = words.take(misses, axis=0)
        return found

    def _add_table(self, entries: NDArray[np.int32]) -> NDArray[np.int32]:
        """Adds a table of these entries, and returns those that got no slot. A free slot holds the entry 0."""
        level = len(self._tables)
        table = np.zeros(max(2 * len(entries), _LEAST_SLOTS), np.int32)
        self._tables.append(table)
        parts = np.array_split(entries, len(entries) // _INDEXED_TOGETHER + 1)

        def slots_of(part: NDArray[np.int32]) -> Positions:
            return _slots(self._words.take(part, axis=0)[:, 0], level, len(table))

        for part in parts:
            table[slots_of(part)] = part
        left = [part.take(np.flatnonzero(table.take(slots_of(part)) != part)) for part in parts]
        return np.concatenate(left)


def _words_of(fingerprints: pa.Array) -> Hashes:
    """Returns a row of two numbers for each fingerprint, without a copy."""
    data = fingerprints.buffers()[1] or b""
    words = np.frombuffer(data, np.uint64, 2 * len(fingerprints), FINGERPRINT.byte_width * fingerprints.offset)
    return words.reshape(-1, 2)


def _slots(hashes: Hashes, level: int, size: int) -> Positions:
    """Returns the slot of each hash in a table of this size. Each level scatters them in another way."""
    slots = hashes * np.uint64(pow(_ODD, level, 1 << 64))
    slots >>= np.uint64(32)
    slots *= np.uint64(size)
    slots >>= np.uint64(32)
    return slots.view(np.int64)
