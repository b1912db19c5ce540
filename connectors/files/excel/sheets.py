"""Chooses the sheet of a workbook that holds the table, and finds the header on it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from ....definitions.errors import SynclineError, suggestion
from ....definitions.names import find_name, loosely
from ..options import FileSourceOptions
from ..tabular.header import SEARCHED_RECORDS, Header, HeaderSearch, no_header
from ..tabular.line_log import LineLog
from ..tabular.lines import Line
from .workbook import Rows, Workbook, shown

_MERGED_HEADER_ROWS = 3


@dataclass(frozen=True)
class SheetTable:
    """A sheet with content, as a step would read it."""

    sheet: str
    rows: Rows
    columns: list[str]
    header: Header | None

    @property
    def rows_above(self) -> int:
        """How many rows come before the first row of data."""
        if self.header is None:
            return 0
        return self.header.last_number

    @property
    def found(self) -> int:
        """How many of the wanted columns it has."""
        if self.header is None:
            return 0
        return self.header.found


def choose_table(
    book: Workbook, options: FileSourceOptions, wanted: Sequence[str], usual_sheet: str | None, log: LineLog
) -> SheetTable:
    """The table that the job means. Fails if another sheet's could be meant, and names the sheets that are not read."""
    search = HeaderSearch(options, wanted)
    sheets = {sheet: book.rows(sheet) for sheet in _candidates(book, options.sheet, log.file)}
    sheets = {sheet: rows for sheet, rows in sheets.items() if any(map(is_filled, rows))}
    found = (_table_on(book, sheet, rows, options, search) for sheet, rows in sheets.items())
    tables = [table for table in found if table]
    if not sheets:
        return SheetTable("", [], [], None)
    if not tables:
        raise no_header(log.file, options)
    best = max(tables, key=lambda table: table.found)
    plausible = [table for table in tables if table.sheet == usual_sheet or _is_rival(table, best, options, wanted)]
    rivals = [table.sheet for table in plausible]
    if options.sheet is None and usual_sheet in book.sheets and usual_sheet not in rivals:
        rivals.append(usual_sheet)  # it is empty or hidden today, which does not make another one the table
    if len(rivals) > 1:
        names = ", ".join(f"'{sheet}'" for sheet in rivals)
        raise SynclineError(f"{log.file} has several sheets that could be meant: {names}. Name one with `sheet`.")
    others = [sheet for sheet in book.sheets if sheet != best.sheet and (sheet in sheets or sheet not in book.visible)]
    if others and options.sheet is None:
        names = ", ".join(f"'{sheet}'" for sheet in others)
        log.inform(f"Of {log.file}, the sheet '{best.sheet}' is read. Left out: {names}.")
    if best.header:
        search.check(best.header, log)
    return best


def line_of(rows: Rows, position: int) -> Line:
    """The row at a position, as the text that it shows."""
    cells = [shown(cell) for cell in rows[position]]
    return Line(position + 1, ",".join(cells), cells)


def is_filled(row: Sequence[Any]) -> bool:
    return any(type(cell) is not str or cell.strip() for cell in row)


def _candidates(book: Workbook, sheet: str | None, file: str) -> list[str]:
    """The sheets that may hold the table."""
    if sheet is None:
        return book.visible or book.sheets
    found = find_name(sheet, book.sheets)
    if found is None:
        raise SynclineError(f"{file} has no sheet '{sheet}'. {suggestion(sheet, book.sheets, 'sheets')}")
    return [found]


def _is_rival(table: SheetTable, best: SheetTable, options: FileSourceOptions, wanted: Sequence[str]) -> bool:
    """Whether it could be the table too, as a newer list with a renamed column would. `wanted` starts with the key."""
    if table.found == best.found or options.columns:
        return True
    if not table.found or not (table.header and table.header.below):
        return False
    names = [loosely(name) for name in table.columns if name]
    if loosely(wanted[0]) in names and len(names) >= best.found:
        return True
    return table.found >= 2 and table.found * 2 > best.found


def _table_on(
    book: Workbook, sheet: str, rows: Rows, options: FileSourceOptions, search: HeaderSearch
) -> SheetTable | None:
    """The table on one sheet; None if it should have a header and has none."""
    header = None
    if options.has_header:
        filled = (position for position, row in enumerate(rows) if is_filled(row))
        lines = [line_of(rows, position) for position in islice(filled, SEARCHED_RECORDS + (options.header_line or 0))]
        header = search.find(lines)
        if header is None:
            return None
        if not (header.found or options.columns or options.header_line) and header.above:
            header = _of_formatted_table(lines, book, sheet, search) or header
        if not options.has("header_rows"):
            header = _with_merged_rows(header, lines, book, sheet, search)
    if not options.columns:
        assert header is not None
        return SheetTable(sheet, rows, header.names, header)
    margin = 0
    while margin < len(rows[0]) - len(options.columns) and not is_filled([row[margin] for row in rows]):
        margin += 1
    return SheetTable(sheet, rows, [""] * margin + options.columns, header)


def _of_formatted_table(lines: list[Line], book: Workbook, sheet: str, search: HeaderSearch) -> Header | None:
    """The header of the one range that is formatted as a table. To ask for it reads the sheet again."""
    first_rows = list(book.formatted_tables(sheet))
    own = [line for line in lines if [line.number] == first_rows]
    header = search.find(own)
    if header is None:
        return None
    position = lines.index(own[0])
    return replace(header, above=lines[:position], below=lines[position + 1 :])


def _with_merged_rows(header: Header, lines: list[Line], book: Workbook, sheet: str, search: HeaderSearch) -> Header:
    """The header with all its rows, where a name that is merged downwards shows that it has several."""
    row = header.lines[0].number - 1
    for (top, left), (bottom, _) in book.merges(sheet):
        if not top <= row <= bottom < top + _MERGED_HEADER_ROWS:
            continue
        own = [line for line in lines if top < line.number <= bottom + 1]
        if len(own) < 2:
            continue
        taller = search.find(own, len(own))
        if taller and "".join(own[0].cells[left : left + 1]) and taller.found >= header.found:
            above = [line for line in lines if line.number <= top]
            return replace(taller, above=above, below=lines[len(above) + len(own) :])
    return header
