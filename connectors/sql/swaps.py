"""Lets rows exchange unique values.

A unique index is checked row by row, so no row of a cycle can go first. Within one transaction, the rows are
given spare values, and then their new ones.
"""

import secrets
import string
from collections.abc import Iterator, Sequence
from datetime import timedelta
from decimal import Decimal
from uuid import uuid4

import numpy as np
import pyarrow as pa

from ...delta.arrays import Mask, as_array, at, keep_where, mask, present, put
from ...delta.bisect import isolate
from ...delta.conversion.special_values import special_rows
from ...delta.conversion.text import as_text
from ...delta.conversion.values import convert
from ...delta.index import Index, same
from ...delta.rows import kept
from ...delta.shape import Column, Shape
from .database import Database, Update
from .session import Refusal
from .table import Table
from .table_rows import complete, fetched, gathered, keys_of, matched

_RANDOM_TRIES = 5
_ALPHABETS = (string.digits, string.ascii_lowercase, string.ascii_uppercase)


def may_be_in_cycle(table: Table, rows: pa.Table, held: pa.Table) -> Mask:
    """False for each row that waits for none of the others, or only for rows that do not. `held` is as they are now."""
    keys = [key for key in (table.primary_key, *table.unique_keys) if key]
    remaining = np.ones(len(rows), bool)
    if table.exclusive or not set(rows.schema.names).issuperset(_changing_together(keys, rows)):
        return remaining
    holders = []
    for key in keys:
        if set(key).issubset(rows.schema.names):
            holder = Index(keys_of(held, table, key)).find(keys_of(rows, table, key))
            holders.append(np.where(complete(rows, key) & (holder != np.arange(len(rows))), holder, -1))
    while True:
        waiting = np.zeros(len(rows), bool)
        for holder in holders:
            waiting |= remaining & at(remaining, holder, False)
        if (waiting == remaining).all():
            return remaining
        remaining = waiting


def _changing_together(keys: Sequence[Sequence[str]], rows: pa.Table) -> set[str]:
    """The columns of every key of which the rows have a part."""
    return {name for key in keys if set(key) & set(rows.schema.names) for name in key}


class Parking:
    """The cells of one table that hold spare values."""

    def __init__(self, database: Database, table: Table, key: Sequence[str]) -> None:
        self._database = database
        self._table = table
        self._key = key
        self._cells: list[tuple[Column, pa.Table]] = []  # each column with rows of keys and spare values

    def park(self, rows: pa.Table, shape: Shape) -> None:
        """Frees the unique values that these changes give up, as far as the table takes a spare one."""
        table = self._table
        unique = {name for key in (table.primary_key, *table.unique_keys, table.exclusive) for name in key}
        for name in shape.value_names:
            if name not in unique or shape.target_fields[name].overwrite != "always" or not len(rows):
                continue
            column = table.columns[name]
            held = self._held(rows, column)
            moves = present(held[name]) & ~same(rows[name], held[name])
            if kept(name) in rows.schema.names:
                moves &= ~mask(rows[kept(name)])
            if moves.any():
                self._park_column(column, keep_where(held, moves), keep_where(rows[name], moves))

    def check_left(self) -> None:
        """Refuses the swap if a spare value is still there, as when a trigger has discarded the new one."""
        for column, spares in self._cells:
            if same(self._held(spares, column)[column.name], spares[column.name]).any():
                raise Refusal("a trigger or a rule discarded the write")

    def _held(self, rows: pa.Table, column: Column) -> pa.Table:
        columns = [*(self._table.columns[name] for name in self._key), column]
        found = fetched(self._database, self._table, columns, rows.select(self._key))
        return matched(found, rows, self._table, self._key)

    def _park_column(self, column: Column, held: pa.Table, wanted: pa.ChunkedArray) -> None:
        unparked = np.ones(len(held), bool)
        for texts in self._spare_values(column, held[column.name]):
            spares = convert(pa.array(texts or [None] * len(held), pa.string()), column.type).values
            usable = unparked.copy()
            if texts:
                usable &= present(spares) & ~np.isin(texts, as_text(wanted).drop_null().to_pylist())
            rows = put(held, column.name, spares)
            unparked[np.flatnonzero(usable)[self._write(column, keep_where(rows, usable))]] = False
            parked = usable & ~unparked & ~same(spares, wanted)
            if parked.any():
                self._cells.append((column, keep_where(rows, parked)))
            if not unparked.any():
                return

    def _write(self, column: Column, rows: pa.Table) -> Mask:
        """Writes spare values, and returns which rows the table took."""

        def attempt(start: int, stop: int) -> None:
            with self._database.savepoint():
                self._database.update(self._table, Update(rows.slice(start, stop - start), self._key, [column.name]))

        return np.isin(np.arange(len(rows)), list(isolate(len(rows), attempt, Refusal)), invert=True)

    def _spare_values(self, column: Column, held: pa.ChunkedArray) -> Iterator[list[str] | None]:
        """One text for each row, then others in case a constraint refuses those. None stands for NULL."""
        type = column.type
        if type.is_number or type.has_date:
            yield from self._beyond_range(column, len(held))
        elif type.kind == "uuid":
            yield [str(uuid4()) for _ in held]
        elif type.kind == "time":
            yield [":".join(f"{secrets.randbelow(size):02}" for size in (24, 60, 60)) for _ in held]
        elif type.kind == "bytes":
            yield ["\\x" + secrets.token_hex(min(type.length or 16, 16)) for _ in held]
        elif type.labels:
            yield from ([label] * len(held) for label in type.labels)
        elif type.kind == "text":
            yield [(secrets.token_hex(6) + text)[: type.length] for text in held.to_pylist()]
            for _ in range(_RANDOM_TRIES):
                yield [_same_pattern(text) for text in held.to_pylist()]
        # ON UPDATE CASCADE would pass a NULL on, and the referring rows would lose their link for good.
        if column.nullable and not any(column.name in key.referenced for key in self._database.referrers(self._table)):
            yield None

    def _beyond_range(self, column: Column, count: int) -> Iterator[list[str]]:
        database = self._database
        for function, sign in (("max", 1), ("min", -1)):
            cell = f"{function}(t.{database.quote(column.name)})"
            end = gathered(database.stream(f"SELECT {cell} FROM {self._table.sql} t"), [column])[0]
            if end.null_count or special_rows(as_array(end)) is not None:
                continue
            steps = range(sign, sign * (count + 1), sign)
            if column.type.is_number:
                yield [f"{Decimal(as_text(end)[0].as_py()) + step:f}" for step in steps]
            elif 1000 < end[0].as_py().year < 9000:
                yield [str(end[0].as_py() + timedelta(days=step)) for step in steps]


def _same_pattern(text: str) -> str:
    """Random digits and letters where the text has them, for a column whose format is checked."""
    letters = []
    for letter in text:
        alphabet = next((alphabet for alphabet in _ALPHABETS if letter in alphabet), letter)
        letters.append(secrets.choice(alphabet))
    return "".join(letters)
