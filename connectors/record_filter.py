"""How a step lets its source skip, before parsing them, the records that are known to be unchanged."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Protocol, runtime_checkable

import numpy as np
import pyarrow as pa

from ..delta.arrays import Mask, Positions, choose, keep_where
from ..delta.fingerprints import CannotSkip, FingerprintIndex, fingerprints_of
from ..delta.hashing import Hashes


@dataclass(frozen=True)
class Recognition:
    """The fingerprints of some records, and which of those records are known."""

    fingerprints: pa.Array  # null for one that is not to become known
    positions: Positions  # of each one's row in the snapshot; -1 if it is not known
    shapes: Hashes | None = None  # those that were stored with the known ones, if any were

    @property
    def is_known(self) -> Mask:
        return self.positions >= 0

    def where(self, wanted: Mask) -> "Recognition":
        """That of the wanted records, without their shapes. The mask may end before the last ones."""
        count = len(wanted)
        return Recognition(keep_where(self.fingerprints[:count], wanted), self.positions[:count][wanted])

    def without_fingerprints(self, records: Positions) -> "Recognition":
        """The same, with null for the fingerprints of these records."""
        if not len(records):
            return self
        is_dropped = np.zeros(len(self.positions), bool)
        is_dropped[records] = True
        return replace(self, fingerprints=choose(is_dropped, None, self.fingerprints))


class RecordFilter:
    """Tells one read which records to skip. Until `skip_known` is called it skips none."""

    def __init__(self) -> None:
        self._index: FingerprintIndex | None = None
        self.skipped = np.zeros(0, bool)  # by position in the snapshot, the rows whose record was skipped
        self._skipped_records = 0
        # By column, the traits of the spelling of all numbers and dates, those of the known records included.
        self.traits: dict[str, set[str]] = {}
        self.is_spelling_settled = False  # known after `finish`

    @property
    def is_skipping(self) -> bool:
        return self._index is not None

    def skip_known(self, index: FingerprintIndex, positions: int, traits: Mapping[str, Sequence[str]]) -> None:
        """From now on, skips the records in the index. The snapshot has so many `positions`."""
        self._index = index
        self.skipped = np.zeros(positions, bool)
        self._skipped_records = 0
        self.traits = {column: set(names) for column, names in traits.items()}

    def recognise(self, records: pa.Array, layout: str) -> Recognition:
        """Looks up the records' bytes. `layout` describes all else that decides what their cells are."""
        fingerprints = fingerprints_of(records, layout)
        if self._index is None:
            return Recognition(fingerprints, np.full(len(records), -1))
        entries = self._index.find(fingerprints)
        positions = self._index.positions.take(entries).astype(np.int64)
        positions[entries < 0] = -1
        if self._index.shapes is None:
            return Recognition(fingerprints, positions)
        return Recognition(fingerprints, positions, self._index.shapes.take(entries))

    def skip(self, positions: Positions) -> None:
        """Notes that the records of these rows are skipped; -1 stands for none. Raises CannotSkip for a repeat."""
        found = positions[positions >= 0]
        self.skipped[found] = True
        self._skipped_records += len(found)
        if self._skipped_records > np.count_nonzero(self.skipped):
            raise CannotSkip("a known record comes twice")

    def finish(self, is_spelling_settled: bool) -> None:
        """The source calls it after its last chunk. It frees the index, which is large."""
        self.is_spelling_settled = is_spelling_settled
        self._index = None


@runtime_checkable
class FilteringSource(Protocol):
    """A source of files that can be skipped by their fingerprints, record by record or whole. Optional."""

    def filter_by(self, record_filter: RecordFilter) -> bool:
        """Returns whether its chunks will have `fingerprints` and `skipped_lines`. It is called after `open`."""
        ...

    def checksums(self) -> dict[str, str]:
        """By name, the checksum of each file that it is about to read, in the order of reading."""
        ...
