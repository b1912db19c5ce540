"""Gives the rows that a query or a hook returned the file and line that they came from, where that is plain."""

import numpy as np
import pyarrow as pa

from .arrays import put, take
from .index import Index, Keys
from .rows import FILE, LINE
from .text import as_text


def with_origins(rows: pa.Table, before: pa.Table) -> pa.Table:
    """Follows a column whose values were all distinct and are all still there. Else rows are only counted."""
    for name in (name for name in before.schema.names if name in rows.schema.names):
        if before[name].null_count or rows[name].null_count:
            continue
        index = Index(Keys.of([as_text(before[name])]))
        if (index.firsts() == np.arange(len(before))).all():
            origins = index.find(Keys.of([as_text(rows[name])]))
            if (origins >= 0).all():
                return put(put(rows, FILE, take(before[FILE], origins)), LINE, take(before[LINE], origins))
    return put(put(rows, FILE, np.full(len(rows), -1, np.int32)), LINE, np.arange(1, len(rows) + 1))
