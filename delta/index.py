"""Finds rows by key. Hashes lead to a candidate; the values themselves decide."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from .arrays import Mask, Positions, Values, as_array, gatherer, mask, pc, take
from .hashing import Hashes, hash_rows

_FILTER_SPARE_BITS = 7  # so that under one in a hundred passes by chance
_FILTER_MAX_BITS = 26


def same(left: Values, right: Values) -> Mask:
    """Returns where the two are exactly equal. NULL equals NULL, and NaN equals NaN."""
    equal = mask(pc.equal(left, right))
    if left.null_count and right.null_count:
        equal = equal | mask(pc.and_(left.is_null(), right.is_null()))
    if pa.types.is_floating(left.type):
        equal = equal | mask(pc.and_(pc.is_nan(left), pc.is_nan(right)))
    return equal


@dataclass(frozen=True)
class HashedKeys:
    """Key values in the form in which the target compares them, with their hashes."""

    columns: Sequence[Values]
    hashes: Hashes

    @classmethod
    def of(cls, columns: Sequence[Values]) -> "HashedKeys":
        return cls(columns, hash_rows(columns))

    def __len__(self) -> int:
        return len(self.hashes)

    def take(self, positions: Positions) -> "HashedKeys":
        return HashedKeys([take(column, positions) for column in self.columns], self.hashes[positions])


class Index:
    """A hash index over keys, which finds many keys at once."""

    def __init__(self, keys: HashedKeys) -> None:
        self._keys = HashedKeys([as_array(column) for column in keys.columns], keys.hashes)
        self._sorted, self._row_bits = sort_hashes(keys.hashes)

    def find(self, keys: HashedKeys) -> Positions:
        """Returns, for each key, the first row that has it; -1 where none has."""
        found = np.full(len(keys), -1)
        if not len(self._keys) or not len(keys):
            return found
        # Searching in the order of the hashes keeps to the processor's cache.
        hashes, row_bits = sort_hashes(keys.hashes)
        rows = (hashes & row_bits).view(np.int64)
        if row_bits > self._row_bits:  # the keys' own row numbers have taken bits that the index has kept
            hashes = keys.hashes.take(rows)
        wanted = hashes & ~self._row_bits
        places = np.searchsorted(self._sorted, wanted)
        while len(rows):
            entries = self._sorted.take(places, mode="clip")
            same_hash = (places < len(self._sorted)) & (entries & ~self._row_bits == wanted)
            found[rows] = np.where(same_hash, (entries & self._row_bits).view(np.int64), -1)
            # A key that only shares its hash with the entry tries the next one.
            collided = np.flatnonzero(same_hash & ~self._confirm(keys, found, rows))
            rows = rows[collided]
            wanted = wanted[collided]
            places = places[collided] + 1
            found[rows] = -1
        return found

    def firsts(self) -> Positions:
        """Returns, for each row, the first row with its key: itself, unless it repeats one."""
        firsts = np.arange(len(self._keys))
        hashes = self._sorted & ~self._row_bits
        repeats = np.flatnonzero(hashes[1:] == hashes[:-1]) + 1
        if not len(repeats):
            return firsts
        # Rows with one hash lie together and in their order, so the first of each run is the candidate.
        rows = (self._sorted & self._row_bits).view(np.int64)
        run_starts = np.arange(len(rows))
        run_starts[repeats] = 0
        suspects = rows[repeats]
        firsts[suspects] = rows[np.maximum.accumulate(run_starts)[repeats]]
        collided = suspects[~self._confirm(self._keys, firsts, suspects)]
        firsts[collided] = self.find(self._keys.take(collided))
        return firsts

    def _confirm(self, keys: HashedKeys, found: Positions, rows: Positions) -> Mask:
        """Returns, for these rows of `keys`, whether their values equal those of the row that was found."""
        pairs = zip(self._keys.columns, keys.columns, strict=True)
        if len(rows) * 2 < len(keys):
            equal = [same(take(indexed, found[rows]), take(sought, rows)) for indexed, sought in pairs]
            return np.all(equal, axis=0)
        gather = gatherer(found)  # for most of the keys, it is quicker to compare them all
        equal = [same(gather(indexed), sought) for indexed, sought in pairs]
        return np.all(equal, axis=0).take(rows)


class HashFilter:
    """Picks, among very many hashes, those that may be one of a few. It lets some others pass too."""

    def __init__(self, hashes: Hashes) -> None:
        bits = min(len(hashes).bit_length() + _FILTER_SPARE_BITS, _FILTER_MAX_BITS)
        self._shift = np.uint64(64 - bits)
        self._table = np.zeros(1 << bits, bool)
        self._table[hashes >> self._shift] = True

    def has(self, hashes: Hashes) -> Mask:
        return self._table.take((hashes >> self._shift).view(np.int64))


def sort_hashes(hashes: Hashes) -> tuple[Hashes, np.uint64]:
    """Returns the hashes in order, each with its row number in its lowest bits, and the mask of those bits.

    This is far quicker than an argsort.
    """
    row_bits = _row_bits(len(hashes))
    packed = (hashes & ~row_bits) | np.arange(len(hashes), dtype=np.uint64)
    packed.sort()
    return packed, row_bits


def rows_by_hash(packed: Hashes, hashes: Hashes) -> Positions:
    """Returns, in order, every row that may have one of these hashes. `packed` comes from `sort_hashes`."""
    row_bits = _row_bits(len(packed))
    wanted = hashes & ~row_bits
    places = np.searchsorted(packed, wanted)
    rows = [np.zeros(0, np.uint64)]
    while len(places):  # rows with one hash lie together
        entries = packed.take(places, mode="clip")
        is_found = (places < len(packed)) & (entries & ~row_bits == wanted)
        rows.append(entries[is_found] & row_bits)
        wanted = wanted[is_found]
        places = places[is_found] + 1
    return np.unique(np.concatenate(rows).view(np.int64))


def _row_bits(rows: int) -> np.uint64:
    return np.uint64((1 << rows.bit_length()) - 1)
