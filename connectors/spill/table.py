"""Tables that are built and read a piece at a time."""

from collections.abc import Iterable, Iterator
from threading import Lock

import pyarrow as pa

from ...delta.conversion.text import unified
from .file import Extent, SpillFile


class SpillingTable:
    """Rows of one schema. The first `limit` bytes stay in memory, and the others go to a temporary file."""

    def __init__(self, limit: int) -> None:
        self._room = limit
        self._lock = Lock()
        self._pieces: list[pa.Table | Extent] = []
        self._file: SpillFile | None = None
        self._rows = 0
        self._empty = pa.table({})

    @classmethod
    def of(cls, rows: pa.Table) -> "SpillingTable":
        """Returns rows that are in memory already, and stay there."""
        table = cls(rows.nbytes)
        table.add(rows)
        return table

    def __len__(self) -> int:
        return self._rows

    def __iter__(self) -> Iterator[pa.Table]:
        """Yields the pieces that have rows, in the order in which they were added."""
        for piece in self._pieces:
            if isinstance(piece, Extent):
                assert self._file is not None
                yield self._file.read(piece)
            else:
                yield piece

    @property
    def empty(self) -> pa.Table:
        """A table with its columns, and no rows."""
        return self._empty

    def add(self, rows: pa.Table) -> None:
        """Adds a piece. One without rows only tells the columns."""
        with self._lock:
            if not self._pieces:
                self._empty = pa.Table.from_batches([], rows.schema)
            if not len(rows):
                return
            self._rows += len(rows)
            self._room -= rows.nbytes
            if self._room >= 0:
                self._pieces.append(rows)
                return
            if self._file is None:
                self._file = SpillFile()
            self._pieces.append(self._file.write(rows))

    def extend(self, tables: Iterable[pa.Table]) -> None:
        for rows in tables:
            self.add(rows)

    def whole(self) -> pa.Table:
        """Returns all rows at once, in memory."""
        if not len(self):
            return self.empty
        return pa.concat_tables(self)


class UnifiedTable(SpillingTable):
    """Pieces whose columns and types may differ. They are all read as `unified` would make them."""

    def __init__(self, limit: int) -> None:
        super().__init__(limit)
        self._variants: list[pa.Table] = []  # an empty table of each schema

    def __iter__(self) -> Iterator[pa.Table]:
        names = self.empty.schema.names
        for rows in super().__iter__():
            others = [variant for variant in self._variants if variant.schema != rows.schema]
            yield unified([rows, *others]).select(names)

    @property
    def empty(self) -> pa.Table:
        return unified(self._variants)

    def add(self, rows: pa.Table) -> None:
        if all(variant.schema != rows.schema for variant in self._variants):
            self._variants.append(pa.Table.from_batches([], rows.schema))
        super().add(rows)

    def default_to(self, empty: pa.Table) -> None:
        """Gives it these columns, if not even a piece without rows was added."""
        if not self._variants:
            self.add(empty)
