"""Reads a table's rows in the step's types."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from ...delta.arrays import Mask, keep_where, present, put, stack, take
from ...delta.conversion.values import convert
from ...delta.index import HashedKeys, Index
from ...delta.rows import STATUS, Status
from ...delta.shape import Column, Shape, schema_of
from .database import Database
from .session import DatabaseError, Refusal
from .table import Table


def typed(raw: pa.Table, columns: Sequence[Column]) -> tuple[pa.Table, dict[str, Mask]]:
    """The rows, and by column the cells that did not fit their own type and are now null."""
    arrays = []
    unfit = {}
    for column, given in zip(columns, raw.columns, strict=True):
        values = convert(given, column.type).values
        arrays.append(values)
        if values.null_count != given.null_count:
            unfit[column.name] = present(given) & ~present(values)
    return pa.table(arrays, schema_of(columns)), unfit


def with_status(raw: pa.Table, columns: Sequence[Column], shape: Shape) -> pa.Table:
    """The typed rows with their status. One with a value that does not fit is in doubt, so it is written over."""
    rows, unfit = typed(raw, columns)
    doubtful = np.zeros(len(rows), bool)
    for name, cells in unfit.items():
        if name in shape.target_fields and shape.target_fields[name].overwrite == "always":
            doubtful |= cells
    return put(rows, STATUS, np.where(doubtful, Status.IN_DOUBT, Status.DELIVERED).astype(np.int8))


def gathered(tables: Iterable[pa.Table], columns: Sequence[Column]) -> pa.Table:
    """A result's tables as one, typed."""
    return stack([typed(raw, columns)[0] for raw in tables], schema_of(columns))


def selected(
    database: Database, table: Table, columns: Sequence[Column], where: str | None, values: Mapping[str, Any]
) -> Iterator[pa.Table]:
    return (typed(raw, columns)[0] for raw in database.select(table, columns, where, values))


def complete(rows: pa.Table, names: Iterable[str]) -> Mask:
    """Which rows have a value in each of these columns."""
    has_all = np.ones(len(rows), bool)
    for name in names:
        has_all &= present(rows[name])
    return has_all


def keys_of(rows: pa.Table, table: Table, names: Sequence[str]) -> HashedKeys:
    """The rows' keys, compared as the table compares them."""
    return HashedKeys.of([table.columns[name].comparable(rows[name]) for name in names])


def distinct(keys: pa.Table, table: Table) -> pa.Table:
    """The keys without repeats and nulls."""
    keys = keep_where(keys, complete(keys, keys.schema.names))
    firsts = Index(keys_of(keys, table, keys.schema.names)).firsts()
    return keep_where(keys, firsts == np.arange(len(keys)))


def fetched(database: Database, table: Table, columns: Sequence[Column], keys: pa.Table) -> pa.Table:
    """The table's rows under these keys, typed."""
    return gathered(database.fetch(table, columns, distinct(keys, table)), columns)


def matched(found: pa.Table, rows: pa.Table, table: Table, key: Sequence[str]) -> pa.Table:
    """For each of `rows`, the row of `found` with its key, or nulls."""
    return take(found, Index(keys_of(found, table, key)).find(keys_of(rows, table, key)))


def is_among(rows: pa.Table, others: pa.Table, table: Table, key: Sequence[str]) -> Mask:
    """Which of `rows` have a key that one of `others` has."""
    return Index(keys_of(others, table, key)).find(keys_of(rows, table, key)) >= 0


def require_keys(database: Database, table: Table, keys: pa.Table) -> None:
    """Refuses a write whose rows are not under the keys that they were sent with. Each run would add them again."""
    if not (len(keys) and (table.rewrites or table.hides_triggers)):
        return
    names = keys.schema.names
    found = fetched(database, table, [table.columns[name] for name in names], keys)
    if is_among(keys, found, table, names).all():
        if table.hides_collations:
            _require_no_others(table, keys, found)
        return
    reason = (
        f"{table.name} does not keep the row under the {', '.join(names)} that it was sent with, so each run would "
        "add it again. A trigger, a rule or a view changes or hides the key; map the key to the form that is stored"
    )
    if not table.transactional:
        raise DatabaseError(f"{reason}. That row could not be taken back; remove it.")
    raise Refusal(reason)


def require_exact_matches(database: Database, table: Table, keys: pa.Table) -> None:
    """Refuses a delete that would also take a row whose key only the database counts as equal."""
    columns = [table.columns[name] for name in keys.schema.names]
    if table.hides_collations and any(column.type.kind == "text" for column in columns):
        _require_no_others(table, keys, fetched(database, table, columns, keys))


def _require_no_others(table: Table, keys: pa.Table, found: pa.Table) -> None:
    if not is_among(found, keys, table, keys.schema.names).all():
        raise Refusal(f"{table.name} has another row under this key, spelled otherwise; make them agree", blocked=True)
