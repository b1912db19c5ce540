"""The same records in each format that a feed can have."""

import io
import json

import pyarrow as pa
import pyarrow.parquet as pq

from .tables import put_rows, workbook_of

_WIDTH = 24


def put_records(workspace, format, records, stem="feed"):
    """Writes the records, which are dicts, into the inbox. Returns the keys of a source that reads such files."""
    names = list(dict.fromkeys(name for record in records for name in record))
    rows = [names, *([record.get(name, "") for name in names] for record in records)]
    source = f"connection: inbox, files: '*.{format}'"
    if format == "csv":
        content = "".join(";".join(row) + "\n" for row in rows)
    elif format == "txt":
        content = "".join("".join(cell.ljust(_WIDTH) for cell in row) + "\n" for row in rows[1:])
        source += f", columns: {json.dumps(dict.fromkeys(names, _WIDTH))}"
    elif format == "xlsx":
        content = workbook_of(lambda _, sheet: put_rows(sheet, rows))
    elif format == "parquet":
        file = io.BytesIO()
        pq.write_table(pa.Table.from_pylist(records), file)
        content = file.getvalue()
    elif format == "json":
        content = json.dumps(records)
    elif format == "jsonl":
        content = "".join(json.dumps(record) + "\n" for record in records)
    else:
        elements = ("".join(f"<{name}>{value}</{name}>" for name, value in record.items()) for record in records)
        content = "<items>" + "".join(f"<item>{one}</item>" for one in elements) + "</items>"
        source += ", records: item"
    workspace.write(f"inbox/{stem}.{format}", content)
    return source


def warnings_of(result):
    assert result.status != "failed", result.error
    return " ".join(note.text for step in result.steps for note in step.notes if note.level == "warning")
