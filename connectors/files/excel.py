"""Reads the table on one sheet of a workbook. A row's line is its number on the sheet."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from itertools import islice
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
from python_calamine import CellError

from ...definitions.column_types import ColumnType
from ...definitions.errors import SynclineError, suggestion
from ...definitions.names import find_name, loosely
from ...delta.arrays import Mask, without
from ..protocols import Chunk
from .excel_workbook import Rows, Workbook, shown
from .header import SEARCHED_RECORDS, is_note, position_of, tidy
from .options import FileSourceOptions
from .readers import Record
from .spellings import SheetChunk

_CHUNK_ROWS = 1 << 16
_NUMBER_FORMATS = {date: "yyyy-mm-dd", datetime: "yyyy-mm-dd hh:mm:ss", time: "hh:mm:ss", timedelta: "[h]:mm:ss"}


@dataclass(frozen=True)
class _Table:
    sheet: str
    rows: Rows
    columns: list[str]
    rows_above: int  # before the first row of data
    found: int  # of the wanted columns


class ExcelReader:
    empty_is_null = True
    cut = False  # a cut workbook does not open

    def __init__(self, stream: BinaryIO, name: str, options: FileSourceOptions, wanted: Sequence[str]) -> None:
        self._book, self._name, self._options = Workbook(stream, name), name, options
        known = set(map(loosely, wanted))
        tables = [table for sheet in self._sheets() if (table := self._table_on(sheet, known))]
        most = max((table.found for table in tables), default=0)
        best = [table for table in tables if table.found == most]
        if len(best) > 1:
            sheets = ", ".join(f"'{table.sheet}'" for table in best)
            raise SynclineError(f"{name} has several sheets that could be meant: {sheets}. Name one with `sheet`.")
        self._table = best[0] if best else _Table("", [], [], 0, 0)
        self.columns: dict[str, ColumnType | None] = dict.fromkeys(filter(None, self._table.columns))

    def chunks(self, columns: Sequence[str]) -> Iterator[Chunk]:
        table, nulls = self._table, ["", *self._options.nulls]
        places = [position_of(name, table.columns, f"{self._name}:{table.rows_above}") for name in columns]
        numbers = self._data_rows()
        for start in range(0, len(numbers), _CHUNK_ROWS):
            part = numbers[start : start + _CHUNK_ROWS]
            rows, lines = [table.rows[number] for number in part], np.array(part, np.int64) + 1
            texts, typed, errors = [], [], {}
            for position, place in enumerate(places):
                cells = [row[place] for row in rows] if place < len(rows[0]) else [""] * len(rows)
                kinds = set(map(type, cells))
                text = pa.array(cells if kinds == {str} else list(map(shown, cells)), pa.string())
                texts.append(without(text, nulls))
                typed.append(_typed(cells, kinds))
                if CellError in kinds:
                    errors[position] = pa.array(map(self._error_in, cells), pa.string())
            yield SheetChunk(pa.table(texts, names=list(columns)), self._name, lines, (), typed, errors)

    def extract(self, records: Sequence[Record]) -> bytes:
        """Always in the xlsx format: a workbook is told by its content, not by its name."""
        from xlsxwriter import Workbook as Writer

        table, file = self._table, io.BytesIO()
        rows = [*table.rows[: table.rows_above], *(table.rows[n - 1] for n in sorted({r.line for r in records}))]
        with Writer(file, {"in_memory": True}) as book:
            sheet: Any = book.add_worksheet(table.sheet[:31])
            formats = {kind: book.add_format({"num_format": text}) for kind, text in _NUMBER_FORMATS.items()}
            for number, row in enumerate(rows):
                for place, cell in enumerate(row):
                    if type(cell) is CellError:
                        sheet.write_formula(number, place, "=NA()", None, cell.value)
                    elif type(cell) is not str:
                        sheet.write(number, place, cell, formats.get(type(cell)))
                    elif cell:
                        sheet.write_string(number, place, cell)
        return file.getvalue()

    def _error_in(self, cell: Any) -> str | None:
        is_error = type(cell) is CellError and cell.value not in self._options.nulls
        return f"the cell holds the error {cell.value}; correct it, or list it under `nulls`" if is_error else None

    def _sheets(self) -> list[str]:
        if (sheet := self._options.sheet) is None:
            return self._book.visible or self._book.sheets
        if (found := find_name(sheet, self._book.sheets)) is None:
            raise SynclineError(
                f"{self._name} has no sheet '{sheet}'. {suggestion(sheet, self._book.sheets, 'sheets')}"
            )
        return [found]

    def _table_on(self, sheet: str, known: set[str]) -> _Table | None:
        rows, named = self._book.rows(sheet), self._options.columns
        firsts = list(islice((number for number, row in enumerate(rows) if _filled(row)), SEARCHED_RECORDS))
        if not firsts:
            return None
        if named:
            # The header is the first row that is as full as any; rows above it are titles.
            header = max(firsts, key=lambda number: min(len(_filled(rows[number])), len(named)))
            margin = min(next(n for n, cell in enumerate(row) if _filled([cell])) for row in rows if _filled(row))
            margin = min(margin, max(len(rows[0]) - len(named), 0))
            return _Table(sheet, rows, [""] * margin + named, header + 1 if self._options.has_header else 0, 0)
        headers = [(number, [tidy(shown(cell)) for cell in rows[number]]) for number in firsts]
        tables = [_Table(sheet, rows, names, n + 1, len(known & set(map(loosely, names)))) for n, names in headers]
        return max(tables, key=lambda table: table.found)

    def _data_rows(self) -> list[int]:
        """Without blank rows, repeats of the header, and notes below the table."""
        rows, above, width = self._table.rows, self._table.rows_above, len(_filled(self._table.columns))
        header = rows[above - 1] if above and width > 1 else None
        numbers = [number for number, row in enumerate(rows[above:], above) if _filled(row[:1]) or _filled(row)]
        return [number for number in self._above_notes(numbers, width) if rows[number] != header]

    def _above_notes(self, numbers: list[int], width: int) -> list[int]:
        table, rows = self._table, self._table.rows
        kept = len(numbers)
        while kept and _may_be_remark(rows[numbers[kept - 1]], width):
            kept -= 1
        if kept == len(numbers):
            return numbers
        if (end := self._book.table_end(table.sheet, table.rows_above)) is not None and numbers[kept - 1] < end:
            return [number for number in numbers if number < end]
        for first in range(max(kept, 1), len(numbers)):
            is_apart = numbers[first] - numbers[first - 1] > 1 and (
                first < 2 or numbers[first - 1] - numbers[first - 2] == 1
            )
            if is_apart and all(is_note(rows[number]) for number in numbers[first:]):
                return numbers[:first]
        return numbers


def _typed(cells: list[Any], kinds: set[type]) -> Mask:
    if str in kinds and len(kinds) > 1:
        return np.array([type(cell) is not str for cell in cells])
    return np.full(len(cells), str not in kinds)


def _filled(row: Sequence[Any]) -> list[Any]:
    return [cell for cell in row if type(cell) is not str or cell.strip()]


def _may_be_remark(row: Sequence[Any], width: int) -> bool:
    cells = _filled(row)
    return len(cells) * 2 <= width and all(type(cell) is str for cell in cells)
