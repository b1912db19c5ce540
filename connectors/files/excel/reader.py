"""Reads the table on one sheet of a workbook. A row's line is its number on the sheet."""

import io
from collections.abc import Iterator, Sequence
from datetime import date, datetime, time, timedelta
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from python_calamine import CellError

from ....delta.arrays import Mask, mask, pc, with_nulls
from ...inputs import Record
from ...protocols import Chunk
from ..spelling.columns import SheetChunk
from ..tabular.classifier import LineClassifier
from ..tabular.header import position_of
from ..tabular.reader import BaseTableReader
from ..tabular.total_labels import LAST_LINES, ends_in_labelled_row
from ..tabular.totals import find_totals
from ..tabular.trailer import restated
from .records import RecordFinder, text_cells
from .sheets import choose_table
from .workbook import UNCALCULATED, Rows, Workbook, shown

_CHUNK_ROWS = 1 << 16
_LONGEST_SHEET_NAME = 31
_SHOWN_DIGITS = 15
_NUMBER_FORMATS = {date: "yyyy-mm-dd", datetime: "yyyy-mm-dd hh:mm:ss", time: "hh:mm:ss", timedelta: "[h]:mm:ss"}


class ExcelReader(BaseTableReader):
    """A `TableReader` for workbooks. It is never `cut`, since a workbook that is cut short does not open."""

    def _open_table(self) -> None:
        self._book = Workbook(self._stream, self._name)
        table = choose_table(self._book, self._options, self._wanted, self._hints.get("sheet"), self.line_log)
        self._table = table
        self._rows = table.rows
        titles = table.header.above if table.header else ()
        names = [name for name in table.columns if name]
        self._classifier = LineClassifier(self._options, self.line_log, titles, names)
        self.columns = dict.fromkeys(names)
        if table.sheet:
            self.choices = {"sheet": table.sheet}

    def extract(self, records: Sequence[Record]) -> bytes:
        """A workbook with only these records. It is always xlsx: a workbook is told by its content, not its name."""
        from xlsxwriter import Workbook as Writer

        lines = {record.line for record in records}
        chosen = [self._rows[row] for row in self._records if row + 1 in lines]
        if self._options.trailer and self._classifier.trailer:
            chosen.append(restated(self._options.trailer, self._classifier.trailer, len(chosen)).split(","))
        above = self._table.rows_above
        file = io.BytesIO()
        with Writer(file, {"in_memory": True}) as book:
            sheet: Any = book.add_worksheet(self._table.sheet[:_LONGEST_SHEET_NAME])
            formats = {kind: book.add_format({"num_format": text}) for kind, text in _NUMBER_FORMATS.items()}
            for first, last in self._book.merges(self._table.sheet):
                if last[0] < above and first != last:  # they show how many rows the header has
                    sheet.merge_range(*first, *last, "")
            for row, cells in enumerate([*self._rows[:above], *chosen]):
                for column, cell in enumerate(cells):
                    _write_cell(sheet, row, column, cell, formats.get(type(cell)))
        return file.getvalue()

    @cached_property
    def _records(self) -> list[int]:
        """The rows that are records, from 0."""
        return RecordFinder(self._book, self._table, self._options, self._classifier, self.line_log).find()

    def _chunks_of(self, columns: Sequence[str]) -> Iterator[Chunk]:
        place = f"{self._name}:{self._table.rows_above}"
        positions = [position_of(name, self._table.columns, place) for name in columns]
        self._classifier.check_count(len(self._records))
        return self._chunks_at(positions)

    def _all_cells(self) -> Iterator[Chunk]:
        return self._chunks_at(range(len(self._rows[0])))

    def _may_end_in_totals(self) -> bool:
        texts = [text_cells(self._rows[row]) for row in self._records[-LAST_LINES:]]
        return ends_in_labelled_row("\n".join(texts), lambda text: text.split("\t"))

    def _find_totals(self) -> list[int]:
        """The lines that hold totals. The sheet is in memory, so it takes no second reader."""
        return find_totals(self._all_cells(), self.line_log, self.line_log)

    def _chunks_at(self, positions: Sequence[int]) -> Iterator[Chunk]:
        for start in range(0, len(self._records), _CHUNK_ROWS):
            yield self._chunk(self._records[start : start + _CHUNK_ROWS], positions)

    def _chunk(self, records: list[int], positions: Sequence[int]) -> Chunk:
        nulls = ["", *self._options.nulls]
        rows = [self._rows[record] for record in records]
        texts = []
        typed = []
        errors = {}
        for index, position in enumerate(positions):
            cells = _column(rows, position)
            kinds = set(map(type, cells))
            texts.append(with_nulls(_shown_column(cells, kinds), nulls))
            typed.append(_are_typed(cells, kinds))
            if CellError in kinds:
                errors[index] = pa.array(map(self._error_in, cells), pa.string())
        table = pa.table(texts, names=list(map(str, positions)))
        return SheetChunk(table, self._name, np.array(records, np.int64) + 1, typed=typed, errors=errors)

    def _error_in(self, cell: Any) -> str | None:
        """Why a cell rejects its row, if it does."""
        if cell is UNCALCULATED:
            return (
                "the cell holds a formula without a saved result; recalculate it in a spreadsheet and save the workbook"
            )
        if type(cell) is CellError and cell.value not in self._options.nulls:
            return f"the cell holds the error {cell.value}; correct it, or list it under `nulls`"
        return None


def _column(rows: Rows, position: int) -> list[Any]:
    """The cells at a position. The job may name more columns than the sheet has."""
    if position >= len(rows[0]):
        return [""] * len(rows)
    return [row[position] for row in rows]


def _shown_column(cells: list[Any], kinds: set[type]) -> pa.Array:
    """The text of each cell. `kinds` are their types."""
    if kinds == {str}:
        return pa.array(cells, pa.string())
    if not kinds <= {int, float}:
        return pa.array(list(map(shown, cells)), pa.string())
    # Arrow writes the fewest digits that give the number, which is what Excel shows unless they are too many.
    texts = pa.array(np.array(cells, np.float64) + 0.0).cast(pa.string())  # the sum turns -0 into 0
    is_long = pc.or_(pc.greater(pc.binary_length(texts), _SHOWN_DIGITS), pc.match_substring(texts, "e"))
    long_texts = [shown(cells[position]) for position in np.flatnonzero(mask(is_long)).tolist()]
    if not long_texts:
        return texts
    return pc.replace_with_mask(texts, is_long, pa.array(long_texts, pa.string()))


def _are_typed(cells: list[Any], kinds: set[type]) -> Mask:
    """Which cells are not text. `kinds` are their types."""
    if str in kinds and len(kinds) > 1:
        return np.array([type(cell) is not str for cell in cells])
    return np.full(len(cells), str not in kinds)


def _write_cell(sheet: Any, row: int, column: int, cell: Any, number_format: Any) -> None:
    if cell is UNCALCULATED:
        sheet.write_formula(row, column, "=NA()", None, "#N/A")
    elif type(cell) is CellError:
        sheet.write_formula(row, column, "=NA()", None, cell.value)
    elif type(cell) is not str:
        sheet.write(row, column, cell, number_format)
    elif cell:
        sheet.write_string(row, column, cell)
