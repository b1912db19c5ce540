"""Ties children from a source of their own to their parents, and finds those that no parent claims."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, starmap

import numpy as np
import pyarrow as pa

from ...definitions.column_types import TEXT
from ..arrays import Positions, Values, as_array, detached, keep_where, numbers, pc, put, slices
from ..conversion.text import as_text, joined
from ..row_store import GroupedRows, RowStore
from ..rows import RECORD
from ..shape import Column, Fold

_EXAMPLES = 5  # values that are shown of the children without a parent
_SEARCHED_FOR_EXAMPLES = 1000
_SLICE_ROWS = 1 << 16
_LINK = "syncline:link:"
_NUMBER = "syncline:child"  # of a child, among all that have a link
_SHOWN = "syncline:shown"


@dataclass(frozen=True)
class ChildLink:
    """One pair of columns under `match`."""

    column: Column  # the children's, with the type in which both sides are compared
    folds: Sequence[Fold] = ()  # how each side's database compares text; values match where all agree
    is_certain: bool = False  # one database holds both sides, so what it tells apart is not a slip of spelling


@dataclass(frozen=True)
class Orphans:
    """The children that matched no parent."""

    count: int
    examples: list[str]
    # The parents whose link differs from an orphan's only in spelling, by RECORD, and that orphan's link.
    lookalikes: Positions
    spellings: pa.Array


class Matcher:
    """Finds the children of each chunk of parents, from any thread."""

    def __init__(
        self,
        links: Sequence[ChildLink],
        children: Iterable[tuple[pa.Table, list[pa.Array]]],
        schema: pa.Schema,
        values_of_parents: Callable[[pa.Table], list[pa.Array]],
        store: RowStore,
    ) -> None:
        """`children` yields rows of this `schema` with their links, none of them null. It yields at least once."""
        self.links = links
        self._names = schema.names
        self._values_of_parents = values_of_parents
        self._store = store
        self._child_links = store.new_rows()  # in the order of the source
        self._parent_links = store.new_rows()  # each with its RECORD
        self.groups = _group_by_links(starmap(self._numbered, children), store)
        self.size = self.groups.size
        self._claimed = np.zeros(self.size, bool)

    def children_of(self, parents: pa.Table) -> tuple[pa.Table, Positions]:
        """Returns the children's rows, and the position of each one's parent."""
        found, owners = self._claim(parents, self._names)
        return found.drop_columns(_NUMBER), owners

    def numbers_of(self, parents: pa.Table) -> tuple[Positions, Positions]:
        """Like `children_of`, with only the number of each child, from 0 to `size`."""
        found, owners = self._claim(parents, [])
        return numbers(found[_NUMBER]), owners

    def all_children(self) -> Iterator[tuple[pa.Table, Positions]]:
        """Yields the children's rows in any order, with their numbers."""
        for part in self.groups.parts():
            for rows in slices(part, _SLICE_ROWS):
                yield rows.select(self._names), numbers(rows[_NUMBER])

    @cached_property
    def orphans(self) -> Orphans:
        """The children that no parent has claimed. Ask for them once every parent has been seen."""
        count = self.size - np.count_nonzero(self._claimed)
        records = [np.zeros(0, np.int64)]
        spellings = [pa.array([], pa.string())]
        if count and len(self._parent_links):
            groups = _group_by_links(map(self._loose_and_shown, self._unclaimed_links()), self._store)
            for parents in self._parent_links:
                found, matches = groups.first_rows(self._loosened(parents.drop_columns(RECORD).columns), [_SHOWN])
                records.append(numbers(parents[RECORD])[matches > 0])
                spellings.append(as_array(keep_where(found[_SHOWN], matches > 0)))
        return Orphans(int(count), self._examples(), np.concatenate(records), pa.concat_arrays(spellings))

    def _claim(self, parents: pa.Table, names: Sequence[str]) -> tuple[pa.Table, Positions]:
        """Returns these columns and the numbers of the parents' children, which are no orphans from now on."""
        values = self._values_of_parents(parents)
        found, owners = self.groups.all(self._folded(values), [*names, _NUMBER])
        self._claimed[numbers(found[_NUMBER])] = True
        if RECORD in parents.schema.names and any(map(_may_be_misspelled, self.links)):
            self._parent_links.add(put(_as_links(values), RECORD, detached(parents.select([RECORD]))[0]))
        return found, owners

    def _numbered(self, rows: pa.Table, values: list[pa.Array]) -> pa.Table:
        """Returns the next rows of the source with their numbers, and their links as they are compared."""
        start = len(self._child_links)
        self._child_links.add(_as_links(values))
        rows = put(rows, _NUMBER, np.arange(start, start + len(rows)))
        compared = _as_links(self._folded(values))
        for name in compared.schema.names:
            rows = put(rows, name, compared[name])
        return rows

    def _unclaimed_links(self) -> Iterator[pa.Table]:
        """Yields the orphans' links, in the order of the source."""
        start = 0
        for links in self._child_links:
            is_orphan = ~self._claimed[start : start + len(links)]
            start += len(links)
            if is_orphan.any():
                yield keep_where(links, is_orphan)

    def _examples(self) -> list[str]:
        shown: list[str] = []
        for links in self._unclaimed_links():
            shown += joined(links.slice(0, _SEARCHED_FOR_EXAMPLES - len(shown)).columns).to_pylist()
            if len(shown) == _SEARCHED_FOR_EXAMPLES:
                break
        return list(dict.fromkeys(shown))[:_EXAMPLES]

    def _loose_and_shown(self, links: pa.Table) -> pa.Table:
        return put(_as_links(self._loosened(links.columns)), _SHOWN, joined(links.columns))

    def _folded(self, values: Sequence[Values]) -> list[Values]:
        """Returns the links in the forms in which the databases compare them."""
        folded = []
        for link, column in zip(self.links, values, strict=True):
            if link.folds:
                folded += [fold(as_array(column)) for fold in link.folds]
            else:
                folded.append(column)
        return folded

    def _loosened(self, values: Sequence[Values]) -> list[Values]:
        """Returns the links without the differences that could be slips of spelling."""
        columns = []
        for link, column in zip(self.links, values, strict=True):
            if _may_be_misspelled(link):
                column = loosened(column)
            columns.append(column)
        return columns


def loosened(text: Values) -> pa.Array:
    """Returns the text without what exports commonly change: case, outer spaces, leading zeros and a final `.0`."""
    text = pc.utf8_lower(pc.utf8_trim_whitespace(as_text(text)))
    return pc.replace_substring_regex(text, r"^0*([0-9]+)(\.0+)?$", r"\1")


def _may_be_misspelled(link: ChildLink) -> bool:
    return link.column.type.kind == "text" and not link.is_certain


def _as_links(values: Sequence[Values]) -> pa.Table:
    return pa.table({f"{_LINK}{number}": column for number, column in enumerate(values)})


def _group_by_links(tables: Iterator[pa.Table], store: RowStore) -> GroupedRows:
    """Returns the rows of at least one table, grouped by their links."""
    first = next(tables)
    links = [Column(name, TEXT) for name in first.schema.names if name.startswith(_LINK)]
    return store.group(chain([first], tables), links, first.schema)
