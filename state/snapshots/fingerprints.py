"""Reads and writes a snapshot's fingerprint cache. An entry says that a record equals the row at some position."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ...definitions.errors import SynclineError
from ...delta.arrays import Mask, Positions, as_array, keep_where, numbers, present
from ...delta.fingerprints import FINGERPRINT, FingerprintIndex
from ..storage.manifest import FingerprintCache, Part
from ..storage.parts import read_verified, write_parts

POSITIONS = pa.schema([("position", pa.int32())])


def entries_of(fingerprints: pa.Array, positions: NDArray[np.int32]) -> pa.Table:
    """Returns the entries of those records that have a fingerprint and a position. They may also have a `shape`."""
    if pa.types.is_struct(fingerprints.type):
        entries = pa.Table.from_struct_array(fingerprints)
    else:
        entries = pa.table({"fingerprint": fingerprints})
    entries = entries.append_column("position", pa.array(positions))
    return keep_where(entries, (positions >= 0) & present(entries["fingerprint"]))


def read_index(folder: Path, cache: FingerprintCache, wanted: Mask) -> FingerprintIndex | None:
    """Returns an index of the entries for the `wanted` positions. None without any, or if the cache is damaged."""
    # Filled part by part, so that the entries are never in memory twice.
    fingerprints = np.empty(cache.size, "V16")
    positions = np.empty(cache.size, np.int32)
    shapes = None
    if all("shape" in part.columns for part in cache.parts):
        shapes = np.empty(cache.size, np.uint64)
    count = 0
    try:
        for entries in read_verified(folder, cache.parts):
            entries = keep_where(entries, wanted[numbers(entries["position"])])
            if not len(entries):
                continue
            stop = count + len(entries)
            fingerprints[count:stop] = np.frombuffer(as_array(entries["fingerprint"]).buffers()[1], "V16", len(entries))
            positions[count:stop] = numbers(entries["position"])
            if shapes is not None:
                shapes[count:stop] = numbers(entries["shape"])
            count = stop
    except (SynclineError, OSError):
        return None
    if not count:
        return None
    data = pa.py_buffer(fingerprints.view(np.uint8))
    return FingerprintIndex(pa.Array.from_buffers(FINGERPRINT, count, [None, data]), positions[:count], shapes)


def read_positions(folder: Path, cache: FingerprintCache) -> Positions | None:
    """Returns the position of each entry. None if the cache is damaged."""
    try:
        return np.concatenate([numbers(entries["position"]) for entries in read_verified(folder, cache.parts)])
    except (SynclineError, OSError):
        return None


def write_entries(folder: Path, entries: Iterable[pa.Table]) -> tuple[Part, ...] | None:
    """Returns the parts with these entries. None if they cannot be written, which must not fail a delivered step."""
    try:
        return write_parts(folder, entries)
    except (SynclineError, OSError):
        return None
