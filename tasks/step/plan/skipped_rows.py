"""Which of a snapshot's rows may be left out of the comparison, since their records are skipped."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from ....concurrency.threads import in_order, usable_cores
from ....delta.arrays import Mask, numbers
from ....delta.fingerprints import CannotSkip
from ....delta.hashing import Hashes
from ....delta.index import HashedKeys, HashFilter, Index
from ....delta.rows import HASH, STATUS, STORED_AT, Status
from ....delta.shape import Shape


def delivered_rows(stored: Iterable[pa.Table], positions: int, held: Iterable[pa.Table], shape: Shape) -> Mask:
    """Returns, by position in the snapshot, the rows that are delivered and have nothing waiting for approval."""
    held_hashes = _key_hashes(held)
    may_be_held = HashFilter(held_hashes)
    delivered = np.zeros(positions, bool)
    for rows in stored:
        is_delivered = numbers(rows[STATUS]) == Status.DELIVERED
        if len(held_hashes):
            is_delivered &= ~may_be_held.has(shape.keys(rows).hashes)
        delivered[numbers(rows[STORED_AT])] = is_delivered
    return delivered


def without_skipped(
    stored: Iterable[pa.Table], skipped: Mask, source: Iterable[pa.Table], shape: Shape
) -> Iterator[pa.Table]:
    """Yields the snapshot's other rows. Raises CannotSkip if a row of the source may have a skipped row's key."""
    source_hashes = _key_hashes(source)
    may_be_in_source = HashFilter(source_hashes)
    in_source = Index(_as_keys(source_hashes))

    def unskipped(rows: pa.Table) -> pa.Table:
        is_skipped = skipped[numbers(rows[STORED_AT])]
        hashes = shape.keys(rows).hashes
        suspects = hashes[is_skipped & may_be_in_source.has(hashes)]
        if (in_source.find(_as_keys(suspects)) >= 0).any():
            raise CannotSkip("a record repeats the key of a skipped one")
        return rows.take(np.flatnonzero(~is_skipped & (numbers(rows[STATUS]) != Status.VOID)))

    return in_order(unskipped, stored, usable_cores())


def _key_hashes(tables: Iterable[pa.Table]) -> Hashes:
    return np.concatenate([np.zeros(0, np.uint64), *(numbers(rows[HASH]) for rows in tables)])


def _as_keys(hashes: Hashes) -> HashedKeys:
    return HashedKeys([pa.array(hashes)], hashes)
