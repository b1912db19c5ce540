"""Writes a workbook of one sheet. Each cell is given its type, so that text is never a formula, a number or a link."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from xlsxwriter import Workbook
from xlsxwriter.exceptions import FileCreateError

from ....concurrency.stopping import Stop
from ....definitions.column_types import TEXT, ColumnType
from ....definitions.errors import SynclineError
from ....delta.arrays import Mask, Values, as_array, choose, mask, numbers, pc, slices
from ....delta.conversion.spelling import arrow_type
from ....delta.conversion.text import as_text
from ....delta.shape import Column
from ...spill.folder import spill_folder
from .layout import RecordLayout
from .options import FileTargetOptions
from .text import rejecting

_SHEET_COLUMNS = 1 << 14
_CELL_LENGTH = 32767
_DIGITS = 15
_DAY = 86_400_000_000  # microseconds
# In Excel's count of days: 1 January 1970; 1 March 1900, before which it is wrong; and the end of the year 9999.
_EPOCH = 25569
_FIRST_DAY = 61
_END = 2958466
_FORMATS = {"integer": "0", "date": "yyyy-mm-dd", "datetime": "yyyy-mm-dd hh:mm:ss", "time": "hh:mm:ss", "text": "@"}


class ExcelWriter:
    """The FileWriter of Excel. Cells are slow to write, so rows wait in a temporary file until all fit."""

    escaped_cells = 0

    def __init__(self, stream: BinaryIO, layout: RecordLayout, options: FileTargetOptions, stop: Stop) -> None:
        self._stream = stream
        self._options = options
        self._stop = stop
        self._types = {name: part.type or TEXT for name, part in layout.members.items()}
        if len(self._types) > _SHEET_COLUMNS:
            raise SynclineError(f"An Excel sheet holds {_SHEET_COLUMNS:,} columns. Write fewer fields, or CSV.")
        self._schema = pa.schema([(name, arrow_type(type)) for name, type in self._types.items()])
        self._stack = ExitStack()
        self._count = 0
        self._spool = self._stack.enter_context(tempfile.TemporaryFile(prefix="syncline-"))  # noqa: SIM115
        self._batches = pa.ipc.new_stream(self._spool, self._schema)

    @staticmethod
    def fit(column: Column, options: FileTargetOptions) -> Column:
        if column.type.kind not in ("text", "bytes"):
            return column
        reason = f"longer than the {_CELL_LENGTH:,} characters of an Excel cell; `expr: left(…, 16000)` would cut it"
        return rejecting(column, _too_long, reason)

    def write(self, rows: pa.Table) -> None:
        self._count += len(rows)
        limit = self._options.sheet_records
        if self._count > limit:
            raise SynclineError(
                f"An Excel sheet holds {limit:,} records, and there are more. "
                "Write CSV or Parquet, or split them with `records_per_file`."
            )
        self._batches.write_table(rows.select(self._schema.names).cast(self._schema))

    def finish(self) -> None:
        self._batches.close()
        scratch = self._stack.enter_context(spill_folder())
        book = Workbook(self._stream, {"constant_memory": True, "tmpdir": scratch, "use_zip64": True})
        sheet: Any = book.add_worksheet(self._options.sheet)
        self._stack.callback(sheet.row_data_fh.close)
        formats = [book.add_format({"num_format": _number_format(type)}) for type in self._types.values()]
        text_format = book.add_format({"num_format": "@"})
        row = self._write_header(book, sheet)
        for rows in self._rows():
            self._stop.check()
            columns = [_cells(rows[name], type) for name, type in self._types.items()]
            for cells in zip(*columns, strict=True):
                for column, cell in enumerate(cells):
                    if type(cell) is float:
                        sheet.write_number(row, column, cell, formats[column])
                    elif type(cell) is bool:
                        sheet.write_boolean(row, column, cell)
                    elif cell:
                        sheet.write_string(row, column, cell, text_format)
                row += 1
        try:
            book.close()
        except FileCreateError as error:
            raise error.args[0] from None

    def close(self) -> None:
        self._stack.close()

    def _rows(self) -> Iterator[pa.Table]:
        self._spool.seek(0)
        for batch in pa.ipc.open_stream(self._spool):
            yield from slices(pa.table(batch), 2000)

    def _write_header(self, book: Workbook, sheet: Any) -> int:
        """Writes the header and the widths of the columns. Returns the first free row."""
        sample = next(self._rows(), self._schema.empty_table())
        for column, (name, kind) in enumerate(self._types.items()):
            longest = pc.max(pc.utf8_length(as_text(sample[name]))).as_py() or 0
            margin = 6 if kind.zoned else 3  # a number in too narrow a column would show as ####
            sheet.set_column(column, column, min(max(len(name), longest, 8) + margin, 60))
        if not self._options.header:
            return 0
        bold = book.add_format({"bold": True, "num_format": "@"})
        for column, name in enumerate(self._types):
            sheet.write_string(0, column, name, bold)
        sheet.freeze_panes(1, 0)
        sheet.autofilter(0, 0, self._count, len(self._types) - 1)
        return 1


def _too_long(text: pa.Array) -> Mask | None:
    """The values that no cell can hold. Excel counts a character beyond U+FFFF twice."""
    if (pc.max(pc.binary_length(text)).as_py() or 0) <= _CELL_LENGTH:
        return None
    length = pc.add(pc.utf8_length(text), pc.count_substring_regex(text, r"[\x{10000}-\x{10ffff}]"))
    return mask(pc.greater(length, _CELL_LENGTH))


def _number_format(type: ColumnType) -> str:
    if type.kind == "decimal" and type.scale is not None:
        return f"0.{'0' * min(type.scale, 30)}".rstrip(".")
    number_format = _FORMATS.get(type.kind, "General")
    if type.zoned:
        number_format += ' "UTC"'
    return number_format


def _cells(values: Values, type: ColumnType) -> list[Any]:
    """A float where Excel can hold the value as a number, or else its text."""
    if type.kind == "boolean":
        return values.to_pylist()
    values = as_array(values)
    text = as_text(values)
    if type.is_number:
        amounts, fits = _as_floats(text, is_float=type.kind == "float")
    elif type.has_date:
        amounts = numbers(values.cast(pa.timestamp("us")).cast(pa.int64())) / _DAY + _EPOCH
        fits = (amounts >= _FIRST_DAY) & (amounts < _END - 1e-8)
    elif type.kind == "time":
        amounts = numbers(values.cast(pa.int64())) / _DAY
        fits = ~np.isnan(amounts)
    else:
        return text.to_pylist()
    return np.where(fits, amounts, numbers(text)).tolist()


def _as_floats(text: pa.Array, is_float: bool) -> tuple[NDArray[np.float64], Mask]:
    """Numbers as floats, and which of them Excel holds without loss. A float is as inexact there as here."""
    digits = pc.utf8_length(pc.ascii_trim(pc.replace_substring_regex(text, "[-.]", ""), "0"))
    fits = mask(pc.less_equal(digits, _DIGITS)) | is_float
    amounts = numbers(choose(fits, text, None).cast(pa.float64()))
    largest = 1e307 if is_float else 1e15
    fits &= (np.abs(amounts) < largest) & (np.abs(amounts) >= 1e-307)
    is_zero = mask(pc.equal(digits, 0))
    return amounts, fits | is_zero
