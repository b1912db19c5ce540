"""Moves Arrow rows in and out of PostgreSQL as text, without a Python object for each value."""

import select
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import psycopg
import pyarrow as pa
import pyarrow.csv
from psycopg.errors import error_from_result
from psycopg.pq import ExecStatus

from ....delta.arrays import pc, slices
from ....delta.conversion.text import as_text

_CHUNK_BYTES = 1 << 23
SLICE_ROWS = 4_000  # small, so that the server works on one slice while the next is encoded
# The backslash comes first, since the others add some.
_ARRAY_ESCAPES = {"\\": "\\\\", '"': '\\"'}
_COPY_ESCAPES = {"\\": "\\\\", "\t": "\\t", "\n": "\\n", "\r": "\\r"}


def array_literals(rows: pa.Table) -> list[str]:
    """An array literal for each column. They are escaped together, since a small batch costs only its calls."""
    text = pa.concat_arrays([as_text(column) for column in rows.columns])
    items = pc.binary_join_element_wise('"', _escaped(text, _ARRAY_ESCAPES), '"', "").fill_null("NULL")
    columns = pa.ListArray.from_arrays(np.arange(rows.num_columns + 1, dtype=np.int32) * len(rows), items)
    return ["{" + joined + "}" for joined in pc.binary_join(columns, ",").to_pylist()]


def copy_in(connection: psycopg.Connection[Any], statement: str, rows: pa.Table) -> int:
    """Feeds the rows to a COPY FROM, and returns how many the server took. It parses text format quicker than CSV."""
    with connection.cursor() as cursor:
        with cursor.copy(statement.encode()) as copy:
            for part in slices(rows, SLICE_ROWS):
                cells = [_escaped(as_text(column), _COPY_ESCAPES) for column in part.columns]
                lines = pc.binary_join_element_wise(*cells, "\t", null_handling="replace", null_replacement="\\N")
                copy.write(_bytes_of(pc.binary_join_element_wise(lines, "\n", "")))
        return cursor.rowcount


def _escaped(text: pa.Array, escapes: Mapping[str, str]) -> pa.Array:
    """The texts with each of these characters replaced. Most have none, which a look at their bytes tells sooner."""
    content = _bytes_of(text)
    for character, escape in escapes.items():
        if character.encode() in content:
            text = pc.replace_substring(text, character, escape)
    return text


def _bytes_of(text: pa.Array) -> bytes:
    """The bytes of all the texts, one after another."""
    if text.null_count == len(text):
        return b""
    _, offsets, content = text.buffers()
    starts = np.frombuffer(offsets, np.int32)
    return content[starts[text.offset] : starts[text.offset + len(text)]].to_pybytes()


def copy_out(connection: psycopg.Connection[Any], statement: str) -> Iterator[pa.Table]:
    """The rows of a COPY TO, as text. It calls libpq, since psycopg's iterator costs five times as much a row."""
    server = connection.pgconn
    server.send_query_params(statement.encode(), None)  # the extended protocol takes one statement only
    while server.flush():
        select.select([], [server.socket], [])
    width = _results(connection)
    next_row = server.get_copy_data
    text = bytearray()
    first = True
    while True:
        size, row = next_row(1)
        if size > 0:
            text += row
        elif size < 0:
            break
        elif len(text) < _CHUNK_BYTES:
            _wait(connection)
        else:
            yield _parsed(text, width)
            text = bytearray()
            first = False
    _results(connection)
    if text or first:
        yield _parsed(text, width)


def _wait(connection: psycopg.Connection[Any]) -> None:
    select.select([connection.pgconn.socket], [], [])
    connection.pgconn.consume_input()


def _results(connection: psycopg.Connection[Any]) -> int:
    """Takes results until the rows of a COPY start, returning its number of columns, or none are left."""
    error = None
    while True:
        while connection.pgconn.is_busy():
            _wait(connection)
        result = connection.pgconn.get_result()
        if result is None:
            if error:
                raise error
            return 0
        if result.status == ExecStatus.COPY_OUT:
            return result.nfields
        if result.status == ExecStatus.FATAL_ERROR:
            error = error or error_from_result(result)


def _parsed(text: bytearray, width: int) -> pa.Table:
    schema = pa.schema([(f"c{number}", pa.string()) for number in range(width)])
    if not text:
        return schema.empty_table()
    # The extra line keeps Arrow from taking a first value's U+FEFF for a byte order mark.
    return pyarrow.csv.read_csv(
        pa.py_buffer(b"\n" + text),
        pyarrow.csv.ReadOptions(column_names=schema.names, block_size=len(text) + 2, use_threads=False, skip_rows=1),
        pyarrow.csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False),
        pyarrow.csv.ConvertOptions(
            column_types=schema,
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
            check_utf8=False,
        ),
    )
