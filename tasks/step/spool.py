"""Holds a step's rows: in memory while they fit, else in a temporary file, sorted into buckets by key."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ...connectors.spill.file import Extent, SpillFile
from ...delta.arrays import numbers
from ...delta.rows import HASH

_BUCKETS = 128
_MAX_BYTES = 3 << 29  # an Arrow text column ends at 2 GB


def spool_limit(memory: int) -> int:
    """Source, snapshot, target and plan may each hold this much, and comparing takes as much again."""
    return min(memory // 8, _MAX_BYTES)


@dataclass(frozen=True)
class _Piece:
    """Where some rows of one bucket lie in the temporary file."""

    bucket: int
    extent: Extent


class Spool:
    """Rows that can be read again and again. Only a spool that is `by_key` can be partitioned."""

    def __init__(self, limit: int, by_key: bool = False) -> None:
        self._limit = limit
        self._by_key = by_key
        self._tables: list[pa.Table] = []
        self._pieces: list[_Piece] = []
        self._file: SpillFile | None = None
        self._rows = 0
        self._bytes = 0

    def __len__(self) -> int:
        return self._rows

    def __iter__(self) -> Iterator[pa.Table]:
        yield from map(self._read, self._pieces)
        yield from self._tables

    def add(self, rows: pa.Table) -> None:
        if len(rows):
            self._tables.append(rows)
            self._rows += len(rows)
            self._bytes += rows.nbytes
            if self._bytes > self._limit:
                self._spill()

    def extend(self, tables: Iterable[pa.Table]) -> None:
        for rows in tables:
            self.add(rows)

    def close(self) -> None:
        self._tables = []
        self._pieces = []
        if self._file:
            self._file.close()

    def _spill(self) -> None:
        while self._tables:
            rows = self._tables.pop(0)
            if not self._by_key:
                self._write(0, rows)
                continue
            # The low bits, since an index searches by the high ones.
            buckets = (numbers(rows[HASH]) % _BUCKETS).astype(np.uint8)
            rows = rows.take(np.argsort(buckets, kind="stable"))
            sizes = np.bincount(buckets)
            for bucket, (size, stop) in enumerate(zip(sizes.tolist(), np.cumsum(sizes).tolist(), strict=True)):
                if size:
                    self._write(bucket, rows.slice(stop - size, size))

    def _write(self, bucket: int, rows: pa.Table) -> None:
        if self._file is None:
            self._file = SpillFile()
        self._pieces.append(_Piece(bucket, self._file.write(rows)))

    def _read(self, piece: _Piece) -> pa.Table:
        assert self._file is not None
        return self._file.read(piece.extent)


class Spools:
    """Makes the spools of one step. They are closed with the `stack`."""

    def __init__(self, stack: ExitStack, memory: int) -> None:
        self._stack = stack
        self.limit = spool_limit(memory)

    def new(self, tables: Iterable[pa.Table] = (), by_key: bool = False) -> Spool:
        spool = self._stack.enter_context(closing(Spool(self.limit, by_key)))
        spool.extend(tables)
        return spool


def partitions(spools: Mapping[str, Spool], limit: int) -> Iterator[dict[str, list[pa.Table]]]:
    """The spools' rows, so that equal keys are in one partition and in their first order."""
    if not any(spool._pieces for spool in spools.values()):
        yield {name: list(spool) for name, spool in spools.items()}
        return
    sizes = np.zeros((_BUCKETS, len(spools)), np.int64)
    for number, spool in enumerate(spools.values()):
        spool._spill()
        for piece in spool._pieces:
            sizes[piece.bucket, number] += piece.extent.size
    start = 0
    while start < _BUCKETS:
        largest = np.cumsum(sizes[start:], axis=0).max(axis=1)
        fitting = int((largest <= limit // 2).sum())
        stop = start + max(1, fitting)
        yield {name: _gathered(spool, range(start, stop)) for name, spool in spools.items()}
        start = stop


def _gathered(spool: Spool, buckets: range) -> list[pa.Table]:
    tables = [spool._read(piece) for piece in spool._pieces if piece.bucket in buckets]
    if not tables:
        return []
    return [pa.concat_tables(tables).combine_chunks()]
