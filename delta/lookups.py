"""Resolves a lookup for a whole chunk against a table that was read once."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from .arrays import Mask, Positions, Values, blank, choose, keep_where, mask, present, stack, take
from .cells import Cells, FieldRule, either, reason_where
from .index import Index, Keys
from .nesting import Groups
from .rows import LAST_ATTEMPT
from .shape import OwnLookup
from .spelling import arrow_type
from .text import joined


@dataclass(frozen=True)
class Entries:
    """The rows that a lookup chooses from: the columns that it matches, and the one that it returns."""

    identity: str  # the same for lookups that differ only in `where`
    reads: OwnLookup
    rows: pa.Table

    @cached_property
    def groups(self) -> Groups:
        """Its only column is the value to return."""
        return groups_of([self.rows], self.reads)

    def find(self, values: list[Values]) -> tuple[pa.Array, Positions]:
        """For each row of `values`, what the only matching row returns, and how many rows match."""
        found, matches = self.groups.first(values)
        return take(self.groups.rows[0], np.where(matches > 1, -1, found)).combine_chunks(), matches

    def unambiguous(self) -> pa.Table:
        """The rows that a lookup can find."""
        _, matches = self.groups.first(self._matched(self.rows))
        return keep_where(self.rows, matches == 1)

    def latest(self) -> "Entries":
        """Only the last of the rows that match the same values."""
        backwards = take(self.rows, np.arange(len(self.rows))[::-1])
        values = zip(self.reads.matched, self._matched(backwards), strict=True)
        firsts = Index(Keys.of([column.comparable(one) for column, one in values])).firsts()
        return replace(self, rows=keep_where(backwards, firsts == np.arange(len(backwards))))

    def _matched(self, rows: pa.Table) -> list[Values]:
        return [rows[column.name] for column in self.reads.matched]


@dataclass(frozen=True)
class Lookup:
    table: str
    inputs: Sequence[FieldRule]  # one for each column that is matched
    entries: Entries
    if_missing: str
    own: OwnLookup | None = None
    loads_at_last: bool = False  # a deferred row whose attempts are spent is loaded without the field
    # Tells which of these values this step is about to write into the same table.
    coming: Callable[[list[pa.Array]], Mask] | None = None

    def __call__(self, source: pa.Table, earlier: Mapping[str, Cells]) -> Cells:
        inputs = [rule.cells(source, earlier) for rule in self.inputs]
        values = [cells.values for cells in inputs]
        returned, matches = self.entries.find([*values])
        raw = inputs[0].raw if len(inputs) == 1 else joined([cells.raw for cells in inputs])
        cells = Cells(returned, raw=raw)
        for one in inputs:
            cells = replace(cells.faulted(one.faults), warnings=either(cells.warnings, one.warnings))
            for name, rows in one.flags.items():
                cells = cells.flagged(name, rows)
        names = " and ".join(rule.name for rule in self.inputs)
        cells = cells.faulted(
            reason_where(matches > 1, f"several rows of {self.table} have this {names}; narrow the lookup with `where`")
        )
        missed = (matches == 0) & ~self._is_empty(values)
        if self.coming is not None:
            waits = missed & self.coming(values)
            wanted = pa.StructArray.from_arrays(values, [rule.name for rule in self.inputs], mask=pa.array(~waits))
            cells = replace(cells, awaited=wanted)
            missed = missed & ~waits
        cells = cells.flagged("missed", missed)
        reason = f"no row of {self.table} has this {names}"
        if self.if_missing != "defer":
            return _judged(cells, self.if_missing, missed, reason)
        last = mask(source[LAST_ATTEMPT]) if LAST_ATTEMPT in source.schema.names else np.zeros(len(source), bool)
        waits = missed & ~last
        cells = cells.faulted(reason_where(waits, f"{reason} yet; it will be tried again")).flagged("deferred", waits)
        return _judged(
            cells, "warn" if self.loads_at_last else "reject", missed & last, f"after every attempt, {reason}"
        )

    def _is_empty(self, values: Sequence[pa.Array]) -> Mask:
        """Beside other values '' is one too, as is the ship-to code of a customer's main address."""
        varying = [one for one, rule in zip(values, self.inputs, strict=True) if not rule.options.is_constant]
        has_null = ~np.all([present(one) for one in values], axis=0)
        return has_null | np.all([blank(one) for one in varying or values], axis=0)


def _judged(cells: Cells, if_missing: str, missed: Mask, reason: str) -> Cells:
    match if_missing:
        case "reject":
            return cells.faulted(reason_where(missed, f"{reason}; add it there, or set `if_missing`"))
        case "skip":
            return cells.flagged("skipped", missed)
        case "warn":
            cells = replace(cells, warnings=either(cells.warnings, reason_where(missed, reason)))
    return cells.flagged("kept", missed)


def rows_of(tables: Iterable[pa.Table], lookup: OwnLookup) -> pa.Table:
    return stack(list(tables), pa.schema([(column.name, arrow_type(column.type)) for column in lookup.columns]))


def groups_of(tables: Iterable[pa.Table], lookup: OwnLookup) -> Groups:
    rows = rows_of(tables, lookup)
    return Groups(rows.select([lookup.returned.name]), [rows[c.name] for c in lookup.matched], list(lookup.matched))


@dataclass(frozen=True)
class EarlierField:
    """Another field's values as a lookup's input. Its faults and warnings are reported there already."""

    field: str

    def __call__(self, source: pa.Table, earlier: Mapping[str, Cells]) -> Cells:
        other = earlier[self.field]
        failed = np.zeros(len(other.values), bool) if other.faults is None else present(other.faults)
        return Cells(choose(failed, None, other.values), other.faults, flags=other.flags)
