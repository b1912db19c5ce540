"""Grouped rows in a temporary file: a hash join whose one side does not fit in memory.

The rows are cut into segments by the hash of their key. A search maps one segment into memory at a time, and touches
only the pages that it needs. So the other side keeps its order, and can come in chunks of any size.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ...delta.arrays import Positions, Values, as_array, inverse, keep_where, numbers, put, take
from ...delta.hashing import Hashes
from ...delta.index import same
from ...delta.nesting import Groups, complete_keys, ranges
from ...delta.rows import HASH, folded
from ...delta.shape import Column
from .file import Extent, SpillFile

BYTES_PER_ROW = 40  # what a row takes in an index, beside its values
_PREFIX_BITS = 16  # so many bits of a hash decide its segment
_MOST_SEGMENTS = 1024


@dataclass(frozen=True)
class _Run:
    """Some of the rows as they came, sorted by the prefix of their hash."""

    rows: Extent
    prefixes: Extent


@dataclass(frozen=True)
class _Segment:
    """The rows of a range of hashes."""

    rows: Extent  # those of a group lie together
    directory: Extent  # sorted by hash: the start and the size of each group


@dataclass(frozen=True)
class _Hits:
    """The groups that a search has found in one segment."""

    rows: pa.Table  # the segment's
    owners: Positions  # for each group, the row that has asked for it
    starts: Positions
    sizes: Positions


class SpilledGroups:
    """`GroupedRows` of which at most a segment is in memory for each thread."""

    def __init__(
        self, tables: Iterable[pa.Table], columns: Sequence[Column], schema: pa.Schema, segment_bytes: int
    ) -> None:
        self._columns = list(columns)
        self._empty = schema.empty_table()
        self._key_names = [folded(column.name) if column.fold else column.name for column in columns]
        self._file = SpillFile()
        self.size = 0
        self.group_count = 0
        self.nbytes = 0
        unsorted = SpillFile()
        runs = [self._write_run(rows, unsorted) for rows in tables]
        needed = (self.nbytes + self.size * BYTES_PER_ROW) // segment_bytes + 1
        count = min(needed, _MOST_SEGMENTS)
        self._bounds = (np.arange(count + 1) << _PREFIX_BITS) // count  # the first prefix of each segment
        cuts = [np.searchsorted(numbers(unsorted.read(run.prefixes)[0]), self._bounds) for run in runs]
        self._segments: list[_Segment] = []
        for number in range(count):
            pieces = []
            for run, cut in zip(runs, cuts, strict=True):
                pieces.append(take(unsorted.map(run.rows), np.arange(cut[number], cut[number + 1])))
            self._segments.append(self._write_segment(pa.concat_tables(pieces)))
        unsorted.close()

    def first_rows(self, values: list[Values], names: Sequence[str]) -> tuple[pa.Table, Positions]:
        matches = np.zeros(len(values[0]), np.int64)
        tables = [self._empty.select(names)]
        owners = [np.zeros(0, np.int64)]
        for hits in self._search(values):
            matches[hits.owners] = hits.sizes
            tables.append(take(hits.rows.select(names), hits.starts))
            owners.append(hits.owners)
        return take(pa.concat_tables(tables), inverse(np.concatenate(owners), len(matches))), matches

    def all(self, values: list[Values], names: Sequence[str]) -> tuple[pa.Table, Positions]:
        tables = [self._empty.select(names)]
        owners = [np.zeros(0, np.int64)]
        for hits in self._search(values):
            positions, groups = ranges(hits.starts, hits.sizes)
            tables.append(take(hits.rows.select(names), positions))
            owners.append(hits.owners[groups])
        all_owners = np.concatenate(owners)
        order = np.argsort(all_owners, kind="stable")
        return take(pa.concat_tables(tables), order), all_owners[order]

    def parts(self) -> Iterator[pa.Table]:
        for segment in self._segments:
            yield self._file.read(segment.rows).select(self._empty.schema.names)

    def _write_run(self, rows: pa.Table, file: SpillFile) -> _Run:
        complete, keys = complete_keys([rows[column.name] for column in self._columns], self._columns)
        rows = keep_where(rows, complete)
        self.size += len(rows)
        self.nbytes += rows.nbytes
        for name, values in zip(self._key_names, keys.columns, strict=True):
            rows = put(rows, name, values)
        prefixes = _prefixes(keys.hashes)
        order = np.argsort(prefixes, kind="stable")
        rows = take(put(rows, HASH, keys.hashes), order)
        return _Run(file.write(rows), file.write(pa.table({"prefix": prefixes[order]})))

    def _write_segment(self, rows: pa.Table) -> _Segment:
        compared = [Column(name, column.type) for name, column in zip(self._key_names, self._columns, strict=True)]
        rows, starts, sizes = Groups.by(rows, compared).gathered()
        self.group_count += len(starts)
        hashes = numbers(rows[HASH])[starts]
        order = np.argsort(hashes)
        directory = pa.table({HASH: hashes[order], "start": starts[order], "size": sizes[order]})
        return _Segment(self._file.write(rows.drop_columns(HASH)), self._file.write(directory))

    def _search(self, values: list[Values]) -> Iterator[_Hits]:
        complete, keys = complete_keys(values, self._columns)
        askers = np.flatnonzero(complete)
        sought_columns = [as_array(column) for column in keys.columns]
        order = np.argsort(keys.hashes)
        cuts = np.searchsorted(_prefixes(keys.hashes[order]), self._bounds)
        for number in np.flatnonzero(np.diff(cuts)):
            segment = self._segments[number]
            sought = order[cuts[number] : cuts[number + 1]]
            directory = self._file.map(segment.directory)
            rows = self._file.map(segment.rows)
            # Hashes lead to the candidates, and the values decide.
            hashes = numbers(directory[HASH])
            first = np.searchsorted(hashes, keys.hashes[sought])
            after = np.searchsorted(hashes, keys.hashes[sought], side="right")
            entries, owners = ranges(first, after - first)
            sought = sought[owners]
            starts = numbers(directory["start"])[entries]
            is_equal = np.ones(len(entries), bool)
            for name, column in zip(self._key_names, sought_columns, strict=True):
                is_equal &= same(take(rows[name], starts), take(column, sought))
            yield _Hits(rows, askers[sought[is_equal]], starts[is_equal], numbers(directory["size"])[entries[is_equal]])


def _prefixes(hashes: Hashes) -> NDArray[np.uint16]:
    return (hashes >> np.uint64(64 - _PREFIX_BITS)).astype(np.uint16)
