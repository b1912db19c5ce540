"""A run's rejects as a file, for a spreadsheet or a mail."""

from pathlib import Path

import pyarrow as pa

from ..connectors.files.target.options import SHEET_ROWS
from ..connectors.files.target.writers import write_file
from ..definitions.errors import UsageError
from .ledger import Ledger
from .run_rows import rows_of

_NAMES = ("step", "kind", "file", "line", "key", "field", "value", "reason")
_SCHEMA = pa.schema([(name, pa.int64() if name == "line" else pa.string()) for name in _NAMES])


def export_rejects(ledger: Ledger, run: str, path: Path, step: str | None = None) -> int:
    """In the format that the name says, a part at a time. Returns how many there are."""
    parts = (part for name, parts in ledger.files(run, "rejects").items() if step in (None, name) for part in parts)
    if path.suffix.lower() == ".xlsx" and (count := sum(part.rows for part in parts)) >= SHEET_ROWS:
        raise UsageError(f"An Excel sheet holds {SHEET_ROWS - 1:,} rows, and there are {count:,}. Write a .csv file.")
    tables = (
        rows.append_column("step", pa.repeat(name, len(rows))).select(_NAMES).cast(_SCHEMA)
        for name, rows in rows_of(ledger, run, "rejects", step)
    )
    return write_file(path, _SCHEMA, tables)
