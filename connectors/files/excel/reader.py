"""Reads the table on one sheet of a workbook. A row's line is its number on the sheet."""

import io
from collections.abc import Iterator, Mapping, Sequence
from datetime import date, datetime, time, timedelta
from functools import cached_property, partial
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
from python_calamine import CellError

from ....definitions.column_types import ColumnType
from ....definitions.results import Note
from ....delta.arrays import Mask, without
from ...protocols import Chunk
from ..options import FileSourceOptions
from ..readers import Record
from ..spelling.columns import SheetChunk
from ..tabular.account import Account, Reason, named_lines
from ..tabular.header import position_of
from ..tabular.sieve import IF_IT_IS_A_NOTE, Sieve, Stretch
from ..tabular.total_labels import has_labelled_row
from ..tabular.trailer import restated
from .sheets import choose_table, is_filled, line_of
from .workbook import UNCALCULATED, Workbook, shown

_CHUNK_ROWS = 1 << 16
_FIRST_ROWS = 1000  # which, with the last few, show whether there may be totals
_LAST_ROWS = 3
_NUMBER_FORMATS = {date: "yyyy-mm-dd", datetime: "yyyy-mm-dd hh:mm:ss", time: "hh:mm:ss", timedelta: "[h]:mm:ss"}


class ExcelReader:
    """A `TableReader` for workbooks."""

    empty_is_null = True
    cut = False  # a cut workbook does not open

    def __init__(
        self,
        stream: BinaryIO,
        name: str,
        options: FileSourceOptions,
        wanted: Sequence[str],
        hints: Mapping[str, str] | None = None,
    ) -> None:
        self._book = Workbook(stream, name)
        self._name = name
        self._options = options
        self.account = Account(name)
        self._table = choose_table(self._book, options, wanted, (hints or {}).get("sheet"), self.account)
        self._rows = self._table.rows
        self._named = [place for place, column in enumerate(self._table.columns) if column]
        titles = self._table.header.above if self._table.header else ()
        self._sieve = Sieve(options, self.account, titles, [name for name in self._table.columns if name])
        self.columns: dict[str, ColumnType | None] = dict.fromkeys(filter(None, self._table.columns))
        self.choices = {"sheet": self._table.sheet} if self._table.sheet else {}

    def chunks(self, columns: Sequence[str]) -> Iterator[Chunk]:
        place = f"{self._name}:{self._table.rows_above}"
        return self._chunks([position_of(name, self._table.columns, place) for name in columns])

    def all_cells(self) -> Iterator[Chunk]:
        return self._chunks(range(len(self._rows[0])))

    def may_have_totals(self) -> bool:
        numbers = self._records[:_FIRST_ROWS] + self._records[_FIRST_ROWS:][-_LAST_ROWS:]
        texts = ("\t".join([cell for cell in self._rows[number] if type(cell) is str]) for number in numbers)
        return has_labelled_row("\n".join(texts), lambda text: text.split("\t"))

    def extract(self, records: Sequence[Record]) -> bytes:
        """Always in the xlsx format: a workbook is told by its content, not by its name."""
        from xlsxwriter import Workbook as Writer

        lines = {record.line for record in records}
        chosen = [self._rows[number] for number in self._records if number + 1 in lines]
        if self._options.trailer and self._sieve.trailer:
            chosen.append(restated(self._options.trailer, self._sieve.trailer, len(chosen)).split(","))
        above = self._table.rows_above
        file = io.BytesIO()
        with Writer(file, {"in_memory": True}) as book:
            sheet: Any = book.add_worksheet(self._table.sheet[:31])
            formats = {kind: book.add_format({"num_format": text}) for kind, text in _NUMBER_FORMATS.items()}
            for first, last in self._book.merges(self._table.sheet):
                if last[0] < above and first != last:  # they show how many rows the header has
                    sheet.merge_range(*first, *last, "")
            for number, row in enumerate([*self._rows[:above], *chosen]):
                for place, cell in enumerate(row):
                    if type(cell) is CellError:
                        sheet.write_formula(
                            number, place, "=NA()", None, "#N/A" if cell is UNCALCULATED else cell.value
                        )
                    elif type(cell) is not str:
                        sheet.write(number, place, cell, formats.get(type(cell)))
                    elif cell:
                        sheet.write_string(number, place, cell)
        return file.getvalue()

    def _chunks(self, places: Sequence[int]) -> Iterator[Chunk]:
        nulls = ["", *self._options.nulls]
        self._sieve.check_count(len(self._records))
        for start in range(0, len(self._records), _CHUNK_ROWS):
            part = self._records[start : start + _CHUNK_ROWS]
            rows = [self._rows[number] for number in part]
            texts = []
            typed = []
            errors = {}
            for position, place in enumerate(places):
                cells = [row[place] for row in rows] if place < len(rows[0]) else [""] * len(rows)
                kinds = set(map(type, cells))
                text = pa.array(cells if kinds == {str} else list(map(shown, cells)), pa.string())
                texts.append(without(text, nulls))
                typed.append(_typed(cells, kinds))
                if CellError in kinds:
                    errors[position] = pa.array(map(self._error_in, cells), pa.string())
            table = pa.table(texts, names=list(map(str, places)))
            yield SheetChunk(table, self._name, np.array(part, np.int64) + 1, (), typed, errors)

    def _error_in(self, cell: Any) -> str | None:
        if cell is UNCALCULATED:
            return "the cell holds a formula without a saved result; open the workbook in a spreadsheet and save it"
        if type(cell) is CellError and cell.value not in self._options.nulls:
            return f"the cell holds the error {cell.value}; correct it, or list it under `nulls`"
        return None

    @cached_property
    def _records(self) -> list[int]:
        """The rows that are records, from 0. Their cells are now as the sheet shows them."""
        above = self._table.rows_above
        self._book.complete(self._table.sheet, self._rows, above, len(self._table.columns))
        is_record = self._sieve.sift(self._stretch())
        numbers = (np.flatnonzero(is_record) + above).tolist()
        return self._with_merged_cells(self._above_notes(numbers))

    def _stretch(self) -> Stretch:
        """The rows below the header."""
        above = self._table.rows_above
        rows = self._rows[above:]
        first = min(self._named[0], len(self._rows[0]) - 1)
        blank = np.zeros(len(rows), bool)
        suspects = []
        names = {name.lower() for name in self.columns}
        starts = tuple(start.split(",")[0] for start in self._options.skip_lines)
        for position, row in enumerate(rows):
            cell = row[first]
            if type(cell) is str and cell.lower() in names:
                suspects.append(position)
                continue
            if not starts and (type(cell) is not str or cell[:1].isalnum()):
                continue
            text = next((shown(cell).strip() for cell in row if type(cell) is not str or cell.strip()), None)
            if text is None:
                blank[position] = True
            elif text.startswith(("-", "=", "_", *starts)):
                suspects.append(position)
        repeats = []
        if self._table.header and len(self._named) > 1:
            headers = [self._rows[line.number - 1] for line in self._table.header.lines]
            repeats = [position for position, row in enumerate(rows) if row in headers]
        line_at = partial(line_of, self._rows)
        return Stretch(
            lambda position: line_at(position + above),
            blank,
            np.array(suspects, np.int64),
            np.array(repeats, np.int64),
            is_last=True,
        )

    def _above_notes(self, numbers: list[int]) -> list[int]:
        """Without the scattered text below a range that is formatted as a table. Programs add records there too."""
        start = len(numbers)
        while start and self._is_sparse_text(numbers[start - 1]):
            start -= 1
        if start == len(numbers):
            return numbers
        end = self._book.formatted_tables(self._table.sheet).get(self._table.rows_above)
        if end is None:
            return numbers
        while start < len(numbers) and numbers[start] < end:
            start += 1
        below = numbers[start:]
        key = self._named[0]
        if all(is_filled(self._rows[number][key : key + 1]) for number in below):
            if any(line_of(self._rows, number).is_sentence for number in below):
                lines = named_lines(number + 1 for number in below)
                text = f"Read as records, though below the formatted table: {lines} of {self._name}."
                self.account.remark(Note("warning", f"{text} {IF_IT_IS_A_NOTE}; if not, extend the table."))
            return numbers
        while len(line_of(self._rows, below[0]).filled) > 1 and is_filled(self._rows[below[0]][key : key + 1]):
            below.pop(0)
        self.account.leave_out(Reason.NOTE, [number + 1 for number in below])
        self.account.guess(below[0] + 1, f"{IF_IT_IS_A_NOTE}; if not, extend the formatted table")
        return numbers[: -len(below)]

    def _is_sparse_text(self, number: int) -> bool:
        cells = [cell for cell in self._rows[number] if type(cell) is not str or cell.strip()]
        return len(cells) * 2 <= len(self._named) and all(type(cell) is str for cell in cells)

    def _with_merged_cells(self, numbers: list[int]) -> list[int]:
        """Gives each cell of a merged range its value. A row that is merged from end to end is a heading."""
        merges = [merge for merge in self._book.merges(self._table.sheet) if merge[0][0] >= self._table.rows_above]
        if not merges:
            return numbers
        records = set(numbers)
        for (top, left), (bottom, right) in merges:
            if top not in records or left >= len(self._rows[top]):
                continue
            if len(self._named) > 1 and left <= self._named[0] and right >= self._named[-1]:
                self.account.leave_out(Reason.HEADING, [top + 1])
                records.remove(top)
                continue
            value = self._rows[top][left]
            for number in range(top, min(bottom + 1, len(self._rows))):
                cells = self._rows[number]
                if number in records:
                    cells[left : right + 1] = [value] * len(cells[left : right + 1])
        return [number for number in numbers if number in records]


def _typed(cells: list[Any], kinds: set[type]) -> Mask:
    if str in kinds and len(kinds) > 1:
        return np.array([type(cell) is not str for cell in cells])
    return np.full(len(cells), str not in kinds)
