"""Finds the rows of a sheet's table that are records."""

from collections.abc import Iterable
from itertools import chain

import numpy as np
import pyarrow as pa

from ....delta.arrays import Positions
from ..options import FileSourceOptions
from ..tabular.batch import LineBatch
from ..tabular.classifier import IF_IT_IS_A_NOTE, LineClassifier
from ..tabular.line_log import LineLog, Reason, named_lines
from ..tabular.total_labels import label_offsets
from .sheets import SheetTable, is_filled, line_of
from .workbook import Rows, Workbook, shown

_SEARCHED_ROWS = 1 << 10  # so many are searched for labels of totals at a time
_is_text = str.__instancecheck__  # a filter that runs no Python code for each cell


class RecordFinder:
    """Classifies the rows below a table's header. Rows are known by their position on the sheet, from 0."""

    def __init__(
        self, book: Workbook, table: SheetTable, options: FileSourceOptions, classifier: LineClassifier, log: LineLog
    ) -> None:
        self._book = book
        self._table = table
        self._rows = table.rows
        self._options = options
        self._classifier = classifier
        self._log = log
        self._named = [position for position, name in enumerate(table.columns) if name]

    def find(self) -> list[int]:
        """The rows that are records. Their cells are now as the sheet shows them."""
        table = self._table
        self._book.apply_metadata(table.sheet, self._rows, table.rows_above, len(table.columns))
        is_record = self._classifier.classify(self._batch())
        records = (np.flatnonzero(is_record) + table.rows_above).tolist()
        return self._with_merged_cells(self._without_notes(records))

    def _batch(self) -> LineBatch:
        above = self._table.rows_above
        rows = self._rows[above:]
        first_column = min(self._named[0], len(self._rows[0]) - 1)
        names = {name.lower() for name in self._table.columns if name}
        skipped = tuple(start.split(",")[0] for start in self._options.skip_lines)
        blank = np.zeros(len(rows), bool)
        non_records = []
        for position, row in enumerate(rows):
            cell = row[first_column]
            if type(cell) is str and cell.lower() in names:
                non_records.append(position)
                continue
            if not skipped and (type(cell) is not str or cell[:1].isalnum()):
                continue
            text = next((shown(cell).strip() for cell in row if type(cell) is not str or cell.strip()), None)
            if text is None:
                blank[position] = True
            elif text.startswith(("-", "=", "_", *skipped)):
                non_records.append(position)

        def texts_at(positions: Positions) -> pa.Array:
            texts = ["\t".join(map(shown, rows[position])) for position in positions.tolist()]
            return pa.array(texts, pa.string())

        return LineBatch(
            line_at=lambda position: line_of(self._rows, position + above),
            texts_at=texts_at,
            blank=blank,
            repeated_headers=np.array(self._repeated_headers(rows), np.int64),
            possible_non_records=np.array(non_records, np.int64),
            possible_titles=np.array(self._possible_titles(rows), np.int64),
            possible_totals=lambda: np.array(_mentioning_totals(rows), np.int64),
            is_last=True,
        )

    def _repeated_headers(self, rows: Rows) -> list[int]:
        if self._table.header is None or len(self._named) < 2:
            return []
        headers = [self._rows[line.number - 1] for line in self._table.header.lines]
        return [position for position, row in enumerate(rows) if row in headers]

    def _possible_titles(self, rows: Rows) -> list[int]:
        """The rows with one cell that is not empty."""
        if len(self._named) < 2:
            return []
        width = len(self._rows[0])
        last_column = min(self._named[-1], width - 1)
        return [position for position, row in enumerate(rows) if not row[last_column] and row.count("") == width - 1]

    def _without_notes(self, records: list[int]) -> list[int]:
        """Leaves out scattered text below a range that is formatted as a table. Programs add records there too."""
        below = self._sparse_rows_below_table(records)
        if all(map(self._has_key, below)):
            if any(line_of(self._rows, row).is_sentence for row in below):
                lines = named_lines(row + 1 for row in below)
                self._log.warn(
                    f"Read as records, though below the formatted table: {lines} of {self._log.file}. "
                    f"{IF_IT_IS_A_NOTE}; if not, extend the table."
                )
            return records
        while len(line_of(self._rows, below[0]).filled) > 1 and self._has_key(below[0]):
            below.pop(0)
        self._log.leave_out(Reason.NOTE, [row + 1 for row in below])
        self._log.guess(below[0] + 1, f"{IF_IT_IS_A_NOTE}; if not, extend the formatted table")
        return records[: -len(below)]

    def _sparse_rows_below_table(self, records: list[int]) -> list[int]:
        """The last records, as far as they are below a formatted table and have text in few of their cells."""
        start = len(records)
        while start and self._is_sparse_text(records[start - 1]):
            start -= 1
        if start == len(records):
            return []
        end_of_table = self._book.formatted_tables(self._table.sheet).get(self._table.rows_above)
        if end_of_table is None:
            return []
        return [row for row in records[start:] if row >= end_of_table]

    def _has_key(self, row: int) -> bool:
        key = self._named[0]
        return is_filled(self._rows[row][key : key + 1])

    def _is_sparse_text(self, row: int) -> bool:
        cells = [cell for cell in self._rows[row] if type(cell) is not str or cell.strip()]
        return len(cells) * 2 <= len(self._named) and all(type(cell) is str for cell in cells)

    def _with_merged_cells(self, records: list[int]) -> list[int]:
        """Gives each cell of a merged range its value. A row that is merged from end to end is a heading."""
        merges = self._book.merges(self._table.sheet)
        merges = [(first, last) for first, last in merges if first[0] >= self._table.rows_above]
        if not merges:
            return records
        kept = set(records)
        for (top, left), (bottom, right) in merges:
            if top not in kept or left >= len(self._rows[top]):
                continue
            if len(self._named) > 1 and left <= self._named[0] and right >= self._named[-1]:
                self._log.leave_out(Reason.HEADING, [top + 1])
                kept.remove(top)
                continue
            value = self._rows[top][left]
            for row in range(top, min(bottom + 1, len(self._rows))):
                cells = self._rows[row]
                if row in kept:
                    cells[left : right + 1] = [value] * len(cells[left : right + 1])
        return [row for row in records if row in kept]


def text_cells(row: Iterable[object]) -> str:
    """The cells of a row that are text, joined by tabs."""
    return "\t".join(filter(_is_text, row))  # pyright: ignore[reportCallIssue, reportArgumentType]


def _mentioning_totals(rows: Rows) -> list[int]:
    """The rows that stand near a word that ends as a label of totals does."""
    found: list[int] = []
    for start in range(0, len(rows), _SEARCHED_ROWS):
        part = rows[start : start + _SEARCHED_ROWS]
        text = text_cells(chain.from_iterable(part)) + "\t"
        if len(label_offsets(np.frombuffer(text.encode(), np.uint8))):
            found += range(start, start + len(part))
    return found
