"""One field's way from its origin to a typed and checked value, for a chunk of rows."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from ..definitions.column_types import ColumnType
from ..definitions.fields import Field
from ..definitions.names import find_name
from .arrays import Mask, blank, choose, mask, pc, present, put, whole
from .exponents import cut_codes
from .rows import absent, flaw
from .shape import Column
from .spelling import Spelling
from .structures import invalid_json, restructured
from .text import as_text, is_text
from .values import convert


@dataclass(frozen=True)
class Cells:
    values: pa.Array
    faults: pa.Array | None = None  # for each row, why it is rejected
    raw: pa.Array | None = None  # the values as the source gave them
    warnings: pa.Array | None = None
    awaited: pa.Array | None = None
    # kept: the target's value stays. skipped: so does the whole row. missed: a lookup found nothing.
    # deferred: the fault may mend itself.
    flags: Mapping[str, Mask] = field(default_factory=dict)

    def flag(self, name: str) -> Mask:
        return self.flags[name] if name in self.flags else np.zeros(len(self.values), bool)

    def flagged(self, name: str, rows: Mask) -> "Cells":
        return replace(self, flags={**self.flags, name: self.flag(name) | rows})

    def faulted(self, faults: pa.Array | None) -> "Cells":
        return replace(self, faults=either(self.faults, faults))

    @property
    def spoken_for(self) -> Mask:
        """Rows that have no value for a reason other than an empty source."""
        rows = self.flag("kept") | self.flag("skipped")
        for column in (self.faults, self.awaited):
            rows = rows if column is None else rows | present(column)
        return rows


Flaws = dict[str | None, Cells]  # by source column, what is wrong with a row before it is mapped
Origin = Callable[[pa.Table, Mapping[str, Cells]], Cells]
Test = Callable[[pa.Array], pa.Array | None]  # gives the faults of typed values


def flaws_in(rows: pa.Table) -> Flaws:
    """Those that the rows carry in columns of their own."""
    names = (name.removeprefix(flaw("")) for name in rows.schema.names if name.startswith(flaw("")))
    shown = {name: rows[name] if name in rows.schema.names else pa.nulls(len(rows)) for name in names}
    return {name: Cells(whole(values), whole(rows[flaw(name)])) for name, values in shown.items()}


def absent_in(rows: pa.Table, columns: Iterable[str]) -> Mask:
    """The rows that lack all of these columns."""
    known = rows.schema.names
    lacking = [mask(rows[absent(name)]) if absent(name) in known else np.zeros(len(rows), bool) for name in columns]
    return np.all(lacking, axis=0) if lacking else np.zeros(len(rows), bool)


def with_columns(rows: pa.Table, names: Iterable[str]) -> pa.Table:
    """What the job did not yet read when a record was kept is absent from it."""
    for name in (name for name in names if name not in rows.schema.names):
        earlier = find_name(name, rows.schema.names)
        if earlier:
            renamed = {earlier: name, absent(earlier): absent(name)}
            rows = rows.rename_columns([renamed.get(column, column) for column in rows.schema.names])
        else:
            rows = put(put(rows, name, pa.nulls(len(rows), pa.string())), absent(name), np.ones(len(rows), bool))
    return rows


def either(first: pa.Array | None, second: pa.Array | None) -> pa.Array | None:
    return first if second is None else second if first is None else pc.coalesce(first, second)


def first_of(*choices: Any) -> Any:
    return next(choice for choice in choices if choice is not None)


def reason_where(rows: Mask, reason: str) -> pa.Array | None:
    return choose(rows, reason, pa.scalar(None, pa.string())) if rows.any() else None


def spelling_of(options: Field) -> Spelling:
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
    name: str
    origin: Origin
    options: Field
    column: Column
    in_key: bool = False
    empty_is_null: bool = False  # as in a file, where trimming can leave an empty cell
    default: pa.Scalar | None = None
    tests: tuple[Test, ...] = ()
    kept_without: tuple[str, ...] = ()  # the target's value stays where a record lacks all of these columns
    source_type: ColumnType | None = None  # None: text without a type

    def cells(self, source: pa.Table, earlier: Mapping[str, Cells]) -> Cells:
        given = self.origin(source, earlier)
        if self.kept_without:
            given = given.flagged("kept", absent_in(source, self.kept_without))
        values, faults = self._typed(self._tidied(given.values))
        cells = replace(given, values=values, raw=first_of(given.raw, given.values))
        if self.default is not None:
            empty = blank(values) & ~cells.faulted(faults).spoken_for
            cells = replace(cells, values=choose(empty, self.default, values))
        for test in self.tests:
            faults = either(faults, test(cells.values))
        return self._judge_empty(self._judge_invalid(cells, faults))

    def constant_cell(self) -> Cells:
        """The one cell of a field that is the same in every row."""
        return self.cells(pa.table({"row": [0]}), {})

    def _tidied(self, values: pa.Array) -> pa.Array:
        if self.options.trim and is_text(values.type):
            values = pc.utf8_trim_whitespace(as_text(values))
            values = choose(blank(values), None, values) if self.empty_is_null else values
        if self.options.map:
            text = as_text(values)
            found = pc.index_in(text.fill_null(""), pa.array(list(self.options.map), pa.string()))
            mapped = pa.array(list(self.options.map.values()), pa.string()).take(found)
            values = choose(present(found), mapped, text)
        return values

    def _typed(self, values: pa.Array) -> tuple[pa.Array, pa.Array | None]:
        faults = None
        if self.empty_is_null and self.column.type.kind == "text" and not self.options.type and is_text(values.type):
            values = as_text(values)
            faults = cut_codes(values)
            if faults is not None:
                values = choose(present(faults), None, values)
        given = self.source_type
        spelling = replace(spelling_of(self.options), from_database=bool(given and given.extended))
        types: list[ColumnType] = [self.options.type] if self.options.type else []
        for type in (*types, self.column.type):
            typed = convert(values, type, spelling)
            values = typed.values
            faults = either(faults, typed.faults)
            if type.syntax:
                typed = restructured(values, type, given, spelling)
                values = typed.values
                faults = either(faults, typed.faults)
            if type is self.options.type and type.syntax == "json":
                faults = either(faults, invalid_json(values))
            given = type
            spelling = Spelling(timezone=spelling.timezone, from_database=spelling.from_database)
        if self.column.respell:
            typed = self.column.respell(values)
            values = typed.values
            faults = either(faults, typed.faults)
        return values, faults

    def _judge_invalid(self, cells: Cells, faults: pa.Array | None) -> Cells:
        if self.options.if_invalid == "reject":
            return cells.faulted(faults)
        missed = cells.flag("missed")
        if cells.faults is not None:  # a lookup's miss is for `if_missing` to judge
            faults = either(choose(missed, None, cells.faults), faults)
            cells = replace(cells, faults=choose(missed, cells.faults, None))
        if faults is None:
            return cells
        invalid = present(faults)
        cells = replace(cells, values=choose(invalid, None, cells.values), warnings=either(cells.warnings, faults))
        return cells.flagged("kept", invalid)

    def _judge_empty(self, cells: Cells) -> Cells:
        flag = {"keep": "kept", "skip": "skipped"}.get(self.options.if_empty)
        if flag:
            return cells.flagged(flag, blank(cells.values) & ~cells.spoken_for)
        if self.options.if_empty == "reject":
            return cells.faulted(
                reason_where(blank(cells.values) & ~cells.spoken_for, "empty, and `if_empty` is reject")
            )
        if not cells.values.null_count or (self.column.nullable and not self.in_key):
            return cells
        reason = "a key cannot be empty" if self.in_key else "empty, but the column needs a value"
        empty = mask(cells.values.is_null()) & ~cells.spoken_for
        return cells.faulted(reason_where(empty, f"{reason}; `default` would fill it"))
