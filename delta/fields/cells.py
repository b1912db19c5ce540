"""Works out one field for a chunk of rows: from its origin to a typed and checked value."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum

import numpy as np
import pyarrow as pa

from ...definitions.column_types import ColumnType
from ...definitions.fields import Field
from ...definitions.names import find_name
from ..arrays import Mask, as_array, blank, choose, keep_where, mask, pc, present, put
from ..conversion.exponents import cut_codes
from ..conversion.spelling import Spelling
from ..conversion.structures import convert_structured, invalid_json
from ..conversion.text import as_text, is_text
from ..conversion.values import convert
from ..rows import absent, flaw
from ..shape import Column


class Flag(StrEnum):
    """What can be noted of a cell, besides its value and its fault."""

    KEPT = "kept"  # the target's value stays
    SKIPPED = "skipped"  # the target's whole row stays
    MISSED = "missed"  # a lookup found nothing
    DEFERRED = "deferred"  # the fault may mend itself, so the row is tried again


@dataclass(frozen=True)
class Cells:
    """One field's values for a chunk of rows, and what was found wrong with each."""

    values: pa.Array
    faults: pa.Array | None = None  # for each row, why it is rejected
    raw: pa.Array | None = None  # the values as the source gave them
    warnings: pa.Array | None = None
    awaited: pa.Array | None = None  # what to look up once the step has written the row that it refers to
    flags: Mapping[Flag, Mask] = field(default_factory=dict)

    def flag(self, flag: Flag) -> Mask:
        """Returns the rows that have this flag."""
        if flag in self.flags:
            return self.flags[flag]
        return np.zeros(len(self.values), bool)

    def flagged(self, flag: Flag, rows: Mask) -> "Cells":
        """Returns the cells with this flag on these rows too."""
        return replace(self, flags={**self.flags, flag: self.flag(flag) | rows})

    def faulted(self, faults: pa.Array | None) -> "Cells":
        """Returns the cells with these faults too. A row keeps its first one."""
        return replace(self, faults=either(self.faults, faults))

    def warned(self, warnings: pa.Array | None) -> "Cells":
        """Returns the cells with these warnings too. A row keeps its first one."""
        return replace(self, warnings=either(self.warnings, warnings))

    @property
    def shown(self) -> pa.Array:
        """The values to quote in a reject: the source's own, where they are known."""
        if self.raw is None:
            return self.values
        return self.raw

    @property
    def explained(self) -> Mask:
        """The rows that have no value for a reason other than an empty source."""
        rows = self.flag(Flag.KEPT) | self.flag(Flag.SKIPPED)
        for column in (self.faults, self.awaited):
            if column is not None:
                rows |= present(column)
        return rows


Flaws = dict[str | None, Cells]  # by source column, what is wrong with a row before it is mapped
Origin = Callable[[pa.Table, Mapping[str, Cells]], Cells]  # gives raw cells from source rows and earlier fields
CellCheck = Callable[[pa.Array], pa.Array | None]  # gives the faults of typed values


def flaws_in(rows: pa.Table) -> Flaws:
    """Returns the flaws that a reader has put into columns of their own."""
    prefix = flaw("")
    flaws: Flaws = {}
    for column in rows.schema.names:
        if not column.startswith(prefix):
            continue
        name = column.removeprefix(prefix)
        values = rows[name] if name in rows.schema.names else pa.nulls(len(rows))
        flaws[name] = Cells(as_array(values), as_array(rows[column]))
    return flaws


def absent_in(rows: pa.Table, columns: Iterable[str]) -> Mask:
    """Returns the rows whose record lacks all of these columns."""
    markers = [absent(name) for name in columns]
    if not markers or not set(markers) <= set(rows.schema.names):
        return np.zeros(len(rows), bool)
    return np.all([mask(rows[marker]) for marker in markers], axis=0)


def with_columns(rows: pa.Table, names: Iterable[str]) -> pa.Table:
    """Returns kept records with all of these columns. One that the job did not read back then is marked as absent."""
    for name in names:
        if name in rows.schema.names:
            continue
        earlier = find_name(name, rows.schema.names)
        if earlier:
            renamed = {earlier: name, absent(earlier): absent(name)}
            rows = rows.rename_columns([renamed.get(column, column) for column in rows.schema.names])
        else:
            rows = put(rows, name, pa.nulls(len(rows), pa.string()))
            rows = put(rows, absent(name), np.ones(len(rows), bool))
    return rows


def either(first: pa.Array | None, second: pa.Array | None) -> pa.Array | None:
    """Returns each row's reason from `first`, or else from `second`. None stands for no reasons at all."""
    if first is None:
        return second
    if second is None:
        return first
    return pc.coalesce(first, second)


def reason_where(rows: Mask, reason: str) -> pa.Array | None:
    """Returns the reason at these rows and null at the others; None if there are no such rows."""
    if not rows.any():
        return None
    return choose(rows, reason, pa.scalar(None, pa.string()))


def spelling_of(options: Field) -> Spelling:
    """Returns the field's options that say how text is to be read."""
    return Spelling(
        date_format=options.date_format,
        timezone=options.timezone,
        decimal_mark=options.decimal_mark,
        round=options.round,
        currency=tuple(options.currency or ()),
        credit=options.credit,
    )


@dataclass(frozen=True)
class FieldRule:
    """Where one field's values come from, and how they are typed and checked."""

    name: str
    origin: Origin
    options: Field
    column: Column
    in_key: bool = False
    empty_is_null: bool = False  # as in a file, where trimming can leave an empty cell
    default: pa.Scalar | None = None
    tests: tuple[CellCheck, ...] = ()
    kept_without: tuple[str, ...] = ()  # the target's value stays where a record lacks all of these columns
    source_type: ColumnType | None = None  # None: text without a type

    def cells(self, source: pa.Table, earlier: Mapping[str, Cells]) -> Cells:
        """Returns the field's cells for these source rows. `earlier` has those of the fields before it."""
        given = self.origin(source, earlier)
        if self.kept_without:
            given = given.flagged(Flag.KEPT, absent_in(source, self.kept_without))
        values, faults = self._typed(self._trimmed_and_mapped(given.values))
        cells = replace(given, values=values, raw=given.shown)
        if self.default is not None:
            empty = blank(values) & ~cells.faulted(faults).explained
            cells = replace(cells, values=choose(empty, self.default, values))
        for test in self.tests:
            faults = either(faults, test(cells.values))
        cells = self._apply_if_invalid(cells, faults)
        return self._apply_if_empty(cells)

    def constant_cell(self) -> Cells:
        """Returns the one cell of a field that is the same in every row."""
        return self.cells(pa.table({"row": [0]}), {})

    def _trimmed_and_mapped(self, values: pa.Array) -> pa.Array:
        if self.options.trim and is_text(values.type):
            values = pc.utf8_trim_whitespace(as_text(values))
            if self.empty_is_null:
                values = choose(blank(values), None, values)
        if self.options.map:
            text = as_text(values)
            found = pc.index_in(text.fill_null(""), pa.array(list(self.options.map), pa.string()))
            mapped = pa.array(list(self.options.map.values()), pa.string()).take(found)
            values = choose(present(found), mapped, text)
        return values

    def _typed(self, values: pa.Array) -> tuple[pa.Array, pa.Array | None]:
        """Converts values to the field's `type`, if it has one, then to the column's. Also returns the faults."""
        faults = None
        if self.empty_is_null and self.column.type.kind == "text" and not self.options.type and is_text(values.type):
            values = as_text(values)
            faults = cut_codes(values)
            if faults is not None:
                values = choose(present(faults), None, values)
        given = self.source_type
        spelling = replace(spelling_of(self.options), from_database=bool(given and given.extended))
        for type in (self.options.type, self.column.type):
            if type is None:
                continue
            typed = convert(values, type, spelling)
            values = typed.values
            faults = either(faults, typed.faults)
            if type.syntax:
                typed = convert_structured(values, type, given, spelling)
                values = typed.values
                faults = either(faults, typed.faults)
            if type is self.options.type and type.syntax == "json":
                faults = either(faults, invalid_json(values))
            given = type
            # The field's options are about the source's text, which has now been read.
            spelling = Spelling(timezone=spelling.timezone, from_database=spelling.from_database)
        if self.column.respell:
            typed = self.column.respell(values)
            values = typed.values
            faults = either(faults, typed.faults)
        return values, faults

    def _apply_if_invalid(self, cells: Cells, faults: pa.Array | None) -> Cells:
        """Rejects the rows with these faults, or else warns of them and keeps the target's value."""
        if self.options.if_invalid == "reject":
            return cells.faulted(faults)
        if cells.faults is not None:  # a lookup's miss is for `if_missing` to judge
            missed = cells.flag(Flag.MISSED)
            faults = either(choose(missed, None, cells.faults), faults)
            cells = replace(cells, faults=choose(missed, cells.faults, None))
        if faults is None:
            return cells
        invalid = present(faults)
        cells = replace(cells, values=choose(invalid, None, cells.values))
        return cells.warned(faults).flagged(Flag.KEPT, invalid)

    def _apply_if_empty(self, cells: Cells) -> Cells:
        """Treats empty values as `if_empty` says. Without it, NULL is rejected where the column cannot take it."""
        if_empty = self.options.if_empty
        if if_empty not in ("keep", "skip", "reject"):
            return self._reject_nulls(cells)
        empty = blank(cells.values) & ~cells.explained
        if if_empty == "keep":
            return cells.flagged(Flag.KEPT, empty)
        if if_empty == "skip":
            return cells.flagged(Flag.SKIPPED, empty)
        return cells.faulted(reason_where(empty, "empty, and `if_empty` is reject"))

    def _reject_nulls(self, cells: Cells) -> Cells:
        if not cells.values.null_count or (self.column.nullable and not self.in_key):
            return cells
        reason = "a key cannot be empty" if self.in_key else "empty, but the column needs a value"
        is_null = mask(cells.values.is_null()) & ~cells.explained
        return cells.faulted(reason_where(is_null, f"{reason}; `default` would fill it"))


def flaws_where(flaws: Flaws, wanted: Mask) -> Flaws:
    """Returns the flaws of the wanted rows."""
    return {
        name: Cells(keep_where(cells.values, wanted), keep_where(cells.faults, wanted)) for name, cells in flaws.items()
    }


def flawed_rows(flaws: Flaws, size: int) -> Mask:
    """Returns which of so many rows have a cell that could not be read."""
    is_flawed = np.zeros(size, bool)
    for cells in flaws.values():
        is_flawed |= present(cells.faults)
    return is_flawed
