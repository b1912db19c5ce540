"""Children travel inside their parent's row, as a list. These functions nest and flatten them."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from .arrays import (
    Mask,
    Positions,
    Values,
    as_array,
    as_structs,
    gatherer,
    keep_where,
    numbers,
    pc,
    present,
    put,
    take,
)
from .index import HashedKeys, Index
from .shape import Column, Shape


def sizes(lists: Values) -> Positions:
    """Returns how many children each parent has."""
    return numbers(pc.list_value_length(lists).fill_null(0))


def flatten(lists: Values) -> tuple[pa.Table, Positions]:
    """Returns the child rows, and the position of each one's parent."""
    lists = as_array(lists)
    return pa.Table.from_struct_array(lists.flatten()), np.repeat(np.arange(len(lists)), sizes(lists))


def nest(rows: pa.Table, parents: Positions, parent_count: int) -> pa.Array:
    """Returns one list of children for each parent. The rows must be in the order of their parents."""
    offsets = np.searchsorted(parents, np.arange(parent_count + 1)).astype(np.int32)
    return pa.ListArray.from_arrays(pa.array(offsets), as_structs(rows))


def filter_lists(lists: Values, wanted: Mask) -> pa.Array:
    """Returns the lists with only some of their children. `wanted` has an entry for each child."""
    rows, parents = flatten(lists)
    return nest(keep_where(rows, wanted), parents[wanted], len(lists))


def concat_lists(columns: Sequence[Values]) -> pa.Array:
    """Returns, for each parent, its children from all of the columns in one list."""
    flat = [flatten(lists) for lists in columns]
    rows = pa.concat_tables(rows for rows, _ in flat)
    parents = np.concatenate([parents for _, parents in flat])
    order = np.argsort(parents, kind="stable")
    return nest(take(rows, order), parents[order], len(columns[0]))


def as_fields(rows: pa.Table, shape: Shape) -> pa.Table:
    """Returns mapped rows in the schema `shape.fields`."""
    rows = rows.select(shape.fields.names)
    for name, child in shape.children.items():
        children, parents = flatten(rows[name])
        rows = put(rows, name, nest(children.select(child.shape.fields.names), parents, len(rows)))
    return rows


def ranges(starts: Positions, lengths: Positions) -> tuple[Positions, Positions]:
    """Returns every position in these ranges, and the range that each is in."""
    owners = np.repeat(np.arange(len(starts)), lengths)
    offsets = starts - (np.cumsum(lengths) - lengths)
    return np.arange(len(owners)) + offsets[owners], owners


def complete_keys(values: Sequence[Values], columns: Sequence[Column]) -> tuple[Mask, HashedKeys]:
    """Returns the rows that have no null, and their keys as these columns compare them."""
    complete = np.all([present(column) for column in values], axis=0)
    parts = []
    for column, column_values in zip(columns, values, strict=True):
        parts.append(column.comparable(keep_where(column_values, complete)))
    return complete, HashedKeys.of(parts)


class Groups:
    """`GroupedRows` in memory: rows gathered by the values of some columns, to be found by those values."""

    def __init__(self, rows: pa.Table, values: list[Values], columns: Sequence[Column]) -> None:
        self._columns = columns
        complete, keys = complete_keys(values, columns)
        self.rows = keep_where(rows, complete).combine_chunks()
        self.size = len(keys)
        self.nbytes = self.rows.nbytes
        self._index = Index(keys)
        firsts = self._index.firsts()
        # A stable argsort gives the same order, far more slowly.
        self._order = np.sort((firsts << 32) | np.arange(self.size)) & 0xFFFFFFFF
        self._sizes = np.bincount(firsts, minlength=self.size + 1)  # the last stands for no group
        self._starts = np.cumsum(self._sizes) - self._sizes
        self.group_count = int(np.count_nonzero(self._sizes))

    @classmethod
    def by(cls, rows: pa.Table, columns: Sequence[Column]) -> "Groups":
        """Returns the rows, grouped by their values under the names of `columns`."""
        rows = rows.combine_chunks()
        return cls(rows, [rows[column.name] for column in columns], columns)

    def first(self, values: list[Values]) -> tuple[Positions, Positions]:
        """Returns, for each row of `values`, the first row that matches it, and how many do."""
        complete, keys = complete_keys(values, self._columns)
        found = np.full(len(complete), -1)
        found[complete] = self._index.find(keys)
        return found, self._sizes[found]

    def first_rows(self, values: list[Values], names: Sequence[str]) -> tuple[pa.Table, Positions]:
        found, matches = self.first(values)
        return take(self.rows.select(names), found), matches

    def all(self, values: list[Values], names: Sequence[str] | None = None) -> tuple[pa.Table, Positions]:
        """Returns every matching row, and the row of `values` that each one matches."""
        found, matches = self.first(values)
        places, owners = ranges(self._starts[found], matches)
        return gatherer(self._order[places])(self.rows.select(names or self.rows.schema.names)), owners

    def parts(self) -> Iterator[pa.Table]:
        yield self.rows

    def gathered(self) -> tuple[pa.Table, Positions, Positions]:
        """Returns the rows with those of each group together, and the start and the size of each group."""
        firsts = np.flatnonzero(self._sizes)
        return take(self.rows, self._order), self._starts[firsts], self._sizes[firsts]
