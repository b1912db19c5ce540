"""Has MariaDB join a row's short cells into one, since the driver, being Python, takes its time over each."""

import re
from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from ....delta.arrays import as_array, pc
from ....delta.shape import Column
from ..session import DatabaseError
from ..table import Table

# A row of these has at most 64 kB, and so stays below `max_allowed_packet`.
_SHORT_TYPES = re.compile(r"(VAR)?CHAR|DATE(TIME)?|TIMESTAMP|DECIMAL|(TINY|SMALL|MEDIUM|BIG)INT|INTEGER")
# Neither byte occurs in UTF-8.
_SEPARATOR = b"\xff"
_NULL = b"\xfe"


def is_short(table: Table, column: Column) -> bool:
    """Whether the column's cells can be packed as they are."""
    return bool(_SHORT_TYPES.fullmatch(table.native_types[column.name])) and column.type.kind != "bytes"


def packed(cells: Mapping[str, bool]) -> str:
    """SQL for all these cells as one. Each comes with whether it is text."""
    texts = (f"CONVERT({sql} USING utf8mb4)" if is_text else sql for sql, is_text in cells.items())
    values = ", ".join(f"IFNULL(CAST({text} AS BINARY), x'{_NULL.hex()}')" for text in texts)
    return f"CONCAT_WS(x'{_SEPARATOR.hex()}', {values})"


def unpacked(rows: pa.ChunkedArray, width: int) -> list[pa.Array]:
    """The `width` columns of text that `packed` joined."""
    cells = pc.split_pattern(as_array(rows).cast(pa.binary()), _SEPARATOR).flatten()
    if len(cells) != len(rows) * width:
        raise DatabaseError("A row is larger than the server's `max_allowed_packet`. Raise that to 1 MB or more.")
    columns = (cells.take(np.arange(number, len(cells), width)) for number in range(width))
    return [pc.if_else(pc.equal(column, _NULL), None, column).cast(pa.string()) for column in columns]
