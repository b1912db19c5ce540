"""How the delta asks for room for more rows than may fit in memory. `connectors/spill/` provides it."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol

import pyarrow as pa

from .arrays import Positions, Values
from .shape import Column


class GrowingRows(Protocol):
    """Rows that are added a table at a time, from any thread, and can be read again and again."""

    def add(self, rows: pa.Table) -> None: ...

    def extend(self, tables: Iterable[pa.Table]) -> None: ...

    def __iter__(self) -> Iterator[pa.Table]: ...

    def __len__(self) -> int: ...


class GroupedRows(Protocol):
    """Rows gathered by the values of some columns, to be found by those values from any thread. NULL finds nothing."""

    size: int  # its rows, without those that nothing could find
    group_count: int
    nbytes: int

    def first_rows(self, values: list[Values], names: Sequence[str]) -> tuple[pa.Table, Positions]:
        """Returns, for each row of `values`, these columns of the first row that matches it, and how many do."""
        ...

    def all(self, values: list[Values], names: Sequence[str]) -> tuple[pa.Table, Positions]:
        """Returns these columns of every matching row, and the row of `values` that each one matches."""
        ...

    def parts(self) -> Iterator[pa.Table]:
        """Yields all rows. Those of one group are in one table, in their first order."""
        ...


class RowStore(Protocol):
    """Keeps rows in memory while they are few, and else on disk."""

    def new_rows(self) -> GrowingRows:
        """Returns room for rows that are only ever read in turn."""
        ...

    def group(self, tables: Iterable[pa.Table], columns: Sequence[Column], schema: pa.Schema) -> GroupedRows:
        """Returns the rows, grouped by their values under the names of `columns`."""
        ...
