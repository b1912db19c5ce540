"""How a step lets its source skip, before parsing them, the records that are known to be unchanged."""

from collections.abc import Mapping, Sequence
from typing import Protocol, runtime_checkable

import numpy as np
import pyarrow as pa

from ..delta.arrays import Mask
from ..delta.fingerprints import CannotSkip, FingerprintIndex


class RecordFilter:
    """Tells one read which records to skip. Until `skip_known` is called it skips none."""

    def __init__(self) -> None:
        self._index: FingerprintIndex | None = None
        self.skipped = np.zeros(0, bool)  # by position in the snapshot, the rows whose record was skipped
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
        self.traits = {column: set(names) for column, names in traits.items()}

    def skips(self, fingerprints: pa.Array) -> Mask:
        """Returns which of these records are skipped. Raises CannotSkip if two stand for one row."""
        if self._index is None:
            return np.zeros(len(fingerprints), bool)
        entries = self._index.find(fingerprints)
        positions = np.where(entries < 0, -1, self._index.positions[entries])
        is_known = positions >= 0
        found = np.sort(positions[is_known])
        if self.skipped[found].any() or (found[1:] == found[:-1]).any():
            raise CannotSkip("a known record comes twice")
        self.skipped[found] = True
        return is_known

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
