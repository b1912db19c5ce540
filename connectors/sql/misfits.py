"""Keeps the cells that do not fit their own column, as SQLite allows, so that `undo` can write them back."""

from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa

from ...definitions.column_types import TEXT
from ...delta.arrays import keep_where, mask, pc, put
from ...delta.shape import Column
from ...delta.text import as_text
from .database import Database, Update
from .table import Table
from .table_rows import typed

# These columns are stored.
_COLUMN = "syncline:column"
_TEXT = "syncline:text"


def misfit_cells(raw: pa.Table, columns: Sequence[Column], names: Sequence[str]) -> list[pa.Table]:
    """One row for each such cell: the columns `names` of its row, its own column's name, and its value as text."""
    rows, unfit = typed(raw, columns)
    given = dict(zip(rows.schema.names, raw.columns, strict=True))
    tables = []
    for name, is_unfit in unfit.items():
        cells = keep_where(rows.select(names), is_unfit)
        cells = put(cells, _COLUMN, pa.repeat(name, len(cells)))
        tables.append(put(cells, _TEXT, as_text(keep_where(given[name], is_unfit))))
    return tables


def write_back(database: Database, table: Table, cells: pa.Table) -> None:
    """Into the rows that were put back without them. The table needs a primary key."""
    key = table.primary_key
    for name in pc.unique(cells[_COLUMN]).to_pylist():
        if name in table.columns and table.columns[name].writable:
            own = keep_where(cells, mask(pc.equal(cells[_COLUMN], name)))
            loose = replace(table, columns={**table.columns, name: Column(name, TEXT)})
            database.update(loose, Update(put(own.select(key), name, own[_TEXT]), key, [name], only_blanks=[name]))
