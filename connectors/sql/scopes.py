"""Tests a scope again when its rows are about to be deleted."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from ...delta.arrays import Mask
from .database import Condition, Database
from .table import Table
from .table_rows import distinct, gathered, is_among


class ScopeTest:
    """Which of some rows are in a scope now. Where the table can be locked, they stay so until the commit."""

    def __init__(self, database: Database, table: Table, key: Sequence[str], scope: Condition, rows: pa.Table) -> None:
        columns = [table.columns[name] for name in key]
        keys = distinct(rows.select(key), table)
        # The test is a statement of its own, so that it sees all that was committed while the lock was waited for.
        found = gathered(database.fetch(table, columns, keys, lock=table.lockable), columns)
        inside = gathered(database.fetch(table, columns, keys, scope), columns)
        self.inside: Mask = is_among(rows, inside, table, key)
        self.left: Mask = is_among(rows, found, table, key) & ~self.inside
        has_twins = np.count_nonzero(is_among(found, inside, table, key)) > len(inside)
        # Whether the keys alone will find just the rows that passed.
        self.is_final: bool = table.lockable and not has_twins
