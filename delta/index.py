"""Finds rows by key. Hashes lead to a candidate; the values themselves decide."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from .arrays import Mask, Positions, Values, gatherer, mask, pc, take, whole
from .hashing import Hashes, hash_rows


def same(left: Values, right: Values) -> Mask:
    """Exact equality, in which NULL equals NULL and NaN equals NaN."""
    equal = mask(pc.equal(left, right))
    if left.null_count and right.null_count:
        equal = equal | mask(pc.and_(left.is_null(), right.is_null()))
    if pa.types.is_floating(left.type):
        equal = equal | mask(pc.and_(pc.is_nan(left), pc.is_nan(right)))
    return equal


@dataclass(frozen=True)
class Keys:
    """Key values in the form in which the target compares them, with their hashes."""

    columns: Sequence[Values]
    hashes: Hashes

    @classmethod
    def of(cls, columns: Sequence[Values]) -> "Keys":
        return cls(columns, hash_rows(columns))

    def __len__(self) -> int:
        return len(self.hashes)

    def take(self, positions: Positions) -> "Keys":
        return Keys([take(column, positions) for column in self.columns], self.hashes[positions])


class Index:
    def __init__(self, keys: Keys) -> None:
        self._keys = Keys([whole(column) for column in keys.columns], keys.hashes)
        self._sorted, self._row_bits = _sort(keys.hashes)

    def find(self, keys: Keys) -> Positions:
        """For each key, the first row that has it."""
        found = np.full(len(keys), -1)
        if not len(self._keys) or not len(keys):
            return found
        # Searching in the order of the hashes keeps to the processor's cache.
        in_order, row_bits = _sort(keys.hashes)
        rows = (in_order & row_bits).view(np.int64)
        wanted = keys.hashes[rows] & ~self._row_bits
        slots = np.searchsorted(self._sorted, wanted)
        while len(rows):
            entries = self._sorted[np.minimum(slots, len(self._sorted) - 1)]
            alike = (slots < len(self._sorted)) & (entries & ~self._row_bits == wanted)
            rows, wanted, slots = rows[alike], wanted[alike], slots[alike]
            found[rows] = (entries[alike] & self._row_bits).view(np.int64)
            wrong = ~self._confirm(keys, found, rows)
            rows, wanted, slots = rows[wrong], wanted[wrong], slots[wrong] + 1
            found[rows] = -1
        return found

    def firsts(self) -> Positions:
        """For each row, the first row with its key: itself, unless it repeats one."""
        firsts = np.arange(len(self._keys))
        hashes = self._sorted & ~self._row_bits
        suspects = (self._sorted[1:][hashes[1:] == hashes[:-1]] & self._row_bits).view(np.int64)
        if len(suspects):
            firsts[suspects] = self.find(self._keys.take(suspects))
        return firsts

    def _confirm(self, keys: Keys, found: Positions, rows: Positions) -> Mask:
        pairs = zip(self._keys.columns, keys.columns, strict=True)
        if len(rows) * 2 < len(keys):
            return np.all([same(take(ours, found[rows]), take(theirs, rows)) for ours, theirs in pairs], axis=0)
        gather = gatherer(found)
        return np.all([same(gather(ours), theirs) for ours, theirs in pairs], axis=0)[rows]


def _sort(hashes: Hashes) -> tuple[Hashes, np.uint64]:
    """The hashes in order, each with its row number in its lowest bits: far quicker than an argsort."""
    row_bits = np.uint64((1 << len(hashes).bit_length()) - 1)
    packed = (hashes & ~row_bits) | np.arange(len(hashes), dtype=np.uint64)
    packed.sort()
    return packed, row_bits
