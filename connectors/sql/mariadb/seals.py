"""Proves that a MariaDB table has the rows that a run left in it.

The seal is the number of rows and their weight: a sum over 64 bits of each row's SHA-256, which the server works out
from the step's columns. The one after a run is the one before it, less the replaced rows as the survey saw them, plus
the written rows, which are read back and must be as they were sent. So it describes the table that the snapshot
describes, and whatever else has written meanwhile, be it a trigger, breaks it.

It is stored as `[version, rows, weight]`.
"""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING

import pyarrow as pa
from xxhash import xxh3_128_hexdigest

from ....delta.arrays import detached
from ....delta.changes.compare import identical
from ....delta.index import Index
from ....delta.shape import Column, Shape
from ...protocols import TableStats
from ..seals import Seal
from ..session import DatabaseError
from ..table import Table
from ..table_rows import keys_of, typed
from .packing import is_short, packed

if TYPE_CHECKING:
    from .database import MariaDb

_READ_BACK_GAIN = 20  # following a written row costs about this many rows of a whole read
_ALWAYS_FOLLOWED = 1_000  # rows
_LOCK_PATIENCE = 1  # second, the least that MySQL takes


def survey(database: "MariaDb", table: Table, shape: Shape, earlier: str | None) -> TableStats:
    """The table's row count and its present seal, and whether that equals the `earlier` one."""
    rows, weight = _weigh(database, table, shape, f"{table.sql} t")
    version = xxh3_128_hexdigest(json.dumps([table.version, list(shape.target_fields)]).encode())
    seal = json.dumps([version, rows, weight])
    return TableStats(rows, seal, seal == earlier)


class MariaDbSeal(Seal):
    """Works out a table's next seal from what a run writes. `reader` is still in the snapshot of the survey."""

    def __init__(self, reader: "MariaDb", writer: "MariaDb", table: Table, shape: Shape, seal: str) -> None:
        self._reader = reader
        self._writer = writer
        self._table = table
        self._shape = shape
        self._version, self._rows, self._weight = json.loads(seal)
        self._replaced: list[pa.Table] = []
        self._written: list[pa.Table] = []
        self._room = max(2 * self._rows // _READ_BACK_GAIN, _ALWAYS_FOLLOWED)  # a change takes two

    def replaced(self, rows: pa.Table) -> None:
        self._follow(self._replaced, rows.select(self._shape.key))

    def wrote(self, rows: pa.Table) -> None:
        self._follow(self._written, rows.select(list(self._shape.target_fields)))

    def commit(self) -> str | None:
        seal = self._next_seal()
        self._writer.commit()
        return seal

    def _follow(self, batches: list[pa.Table], rows: pa.Table) -> None:
        self._room -= len(rows)
        if len(rows) and self._room >= 0:
            batches.append(detached(rows))

    def _next_seal(self) -> str | None:
        """None if so many rows were written that the next run had better read the table, or one is not as sent."""
        if self._room < 0:
            return None
        rows = self._rows
        weight = self._weight
        for keys in self._replaced:
            try:
                gone_rows, gone_weight = self._weigh_as_surveyed(keys)
            except DatabaseError:  # an ALTER TABLE is waiting, or the server ended a reader that was idle for long
                return None
            rows -= gone_rows
            weight -= gone_weight
        for sent in self._written:
            sent_weight = self._weigh_as_sent(sent)
            if sent_weight is None:
                return None
            rows += len(sent)
            weight += sent_weight
        return json.dumps([self._version, rows, weight])

    def _weigh_as_surveyed(self, keys: pa.Table) -> tuple[int, int]:
        reader = self._reader
        table = self._table
        rows = 0
        weight = 0
        with reader.one_read(), reader.fetching(keys, None):
            # Whoever is in the reader's way waits for the writer, which waits for this.
            reader.limit_lock_wait(_LOCK_PATIENCE)
            for joined, parameters in reader.joined_to_keys(table, keys, table.sql, []):
                found_rows, found_weight = _weigh(reader, table, self._shape, joined, parameters)
                rows += found_rows
                weight += found_weight
        return rows, weight

    def _weigh_as_sent(self, sent: pa.Table) -> int | None:
        """The weight of the written rows, or None if the table does not hold exactly these under their keys."""
        writer = self._writer
        table = self._table
        key = self._shape.key
        columns = _columns(self._shape)
        keys = sent.select(key)
        weight = _row_weight(writer, table, columns)
        batches = []
        with writer.fetching(keys, None):
            for joined, parameters in writer.joined_to_keys(table, keys, table.sql, []):
                batches += writer.select_from(table, columns, joined, parameters, [weight])
        raw = pa.concat_tables(batches, promote_options="default")
        found, unfit = typed(raw.select(range(len(columns))), columns)
        partners = Index(keys_of(found, table, key)).find(keys_of(sent, table, key))
        if unfit or len(found) != len(sent) or not identical(sent, found, partners, self._shape.value_names).all():
            return None
        return sum(map(int, raw.columns[-1].to_pylist()))


def _columns(shape: Shape) -> list[Column]:
    return [target_field.column for target_field in shape.target_fields.values()]


def _weigh(
    database: "MariaDb", table: Table, shape: Shape, rows: str, parameters: Sequence[object] = ()
) -> tuple[int, int]:
    """The number of these rows, and the sum of their weights."""
    weight = _row_weight(database, table, _columns(shape))
    count, total = database.one_row(f"SELECT count(*), coalesce(sum({weight}), 0) FROM {rows}", parameters)
    return int(count), int(total)


def _row_weight(database: "MariaDb", table: Table, columns: Sequence[Column]) -> str:
    """SQL for the first 64 bits of a digest of these cells of the row `t`, as a read gives them."""
    cells = {}
    for column in columns:
        cell = database.selected(table, column)
        if is_short(table, column):
            cells[cell] = table.native_types[column.name].endswith("CHAR")
        else:  # it may be of any length, and hold the separator
            cells[f"SHA2({cell}, 256)"] = False
    weight = f"CAST(CONV(LEFT(SHA2({packed(cells)}, 256), 16), 16, 10) AS UNSIGNED)"
    # It is NULL for a row that is too long for `max_allowed_packet`. Such a row must match no seal.
    return f"IFNULL({weight}, CAST(RAND() * 1e18 AS UNSIGNED))"
