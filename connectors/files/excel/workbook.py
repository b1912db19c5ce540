"""Opens a workbook within limits, and gives its cells as the text that Excel shows."""

import io
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from decimal import Decimal
from typing import Any, BinaryIO

from python_calamine import CalamineWorkbook, CellError, CellErrorType, PasswordError, SheetTypeEnum, SheetVisibleEnum

from ....definitions.errors import SynclineError
from .parts import Package, Range, reference

MAX_UNPACKED_BYTES = 1 << 30
MAX_CELLS = 100_000_000  # in the rectangle around a sheet's cells, which is held whole
UNCALCULATED = CellError(CellErrorType.Other, "#UNCALCULATED")  # stands for a formula without a saved result
_COMPOUND_FILE = b"\xd0\xcf\x11\xe0"
_ENCRYPTED_PART = "EncryptedPackage".encode("utf-16-le")  # in which Excel wraps an xlsx file that has a password

Rows = list[list[Any]]


class Workbook:
    """A file in any of the spreadsheet formats."""

    def __init__(self, stream: BinaryIO, name: str) -> None:
        self._name = name
        self._package: Package | None = None
        self._merges: dict[str, list[Range]] = {}
        self._is_ods = False
        data = stream.read(MAX_UNPACKED_BYTES + 1)
        with self._explained():
            self._limit(len(data))
            if data.startswith(_COMPOUND_FILE) and _ENCRYPTED_PART in data:
                raise PasswordError
            if data.startswith(b"PK"):
                archive = zipfile.ZipFile(io.BytesIO(data))
                self._limit(sum(part.file_size for part in archive.infolist()))
                self._is_ods = "content.xml" in archive.namelist()
                package = Package(archive)
                self._package = package if package.is_xlsx else None
                if not self._is_ods and not any(part.startswith("xl/") for part in archive.namelist()):
                    raise SynclineError(f"{name} is a zip file, not a workbook. Give it a name that ends in .zip.")
            self._has_tables = bool(self._package and self._package.has_tables)
            self._book = CalamineWorkbook.from_filelike(io.BytesIO(data), load_tables=self._has_tables)
            sheets = [sheet for sheet in self._book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
        self.sheets = [sheet.name for sheet in sheets]
        self.visible = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]

    def rows(self, sheet: str) -> Rows:
        """From cell A1. An empty cell is an empty text."""
        # For xlsx, the library would parse the sheet a second time. For ods, it cannot tell them.
        with_merges = self._package is None and not self._is_ods
        with self._explained():
            found = self._book.get_sheet_by_name(sheet, load_merged_cells=with_merges)
            if found.end:
                self._limit_cells(*found.end)
            if with_merges:
                self._merges[sheet] = found.merged_cell_ranges
            elif self._package:
                self._merges[sheet] = self._package.merges(sheet)
            return found.to_python(skip_empty_area=False, preserve_errors=True)

    def merges(self, sheet: str) -> list[Range]:
        """The merged ranges of a sheet whose rows were asked for."""
        return self._merges.get(sheet, [])

    def complete(self, sheet: str, rows: Rows, first_row: int, columns: int) -> None:
        """From this row on, pads numbers as their format does, and marks the formulas without a saved result."""
        if self._package is None:
            return
        with self._explained():
            particulars = self._package.particulars(sheet)
        for (row, column), digits in particulars.digits.items():
            if first_row <= row < len(rows) and column < len(rows[row]):
                cell = rows[row][column]
                if type(cell) in (int, float) and 0 <= cell < 10 ** (digits - 1) and cell == int(cell):
                    rows[row][column] = str(int(cell)).zfill(digits)
        width = max(len(rows[0]), columns)
        for cells in rows if particulars.uncalculated else ():
            cells.extend([""] * (width - len(cells)))
        for row, column in particulars.uncalculated:
            if row >= first_row and column < width:
                self._limit_cells(row, width - 1)
                rows.extend([""] * width for _ in range(len(rows), row + 1))
                rows[row][column] = UNCALCULATED

    def formatted_tables(self, sheet: str) -> dict[int, int]:
        """For each range that is formatted as a table: its first row of data, and the row after its last, from 0."""
        found = {}
        with self._explained():
            for name in (self._book.table_names or ()) if self._has_tables else ():
                table = self._book.get_table_by_name(name)
                if table.sheet == sheet and table.start and table.end:
                    found[table.start[0]] = table.end[0] + 1
        return found

    def _limit_cells(self, row: int, column: int) -> None:
        if (row + 1) * (column + 1) > MAX_CELLS:
            raise self._too_wide(f"reaches to cell {reference((row, column))}, which makes")

    def _too_wide(self, how: str) -> SynclineError:
        return SynclineError(
            f"{self._name} has a sheet that {how} more than {MAX_CELLS:,} cells. "
            "Delete the rows and columns beyond the table, or name another sheet with `sheet`."
        )

    def _limit(self, size: int) -> None:
        if size > MAX_UNPACKED_BYTES:
            raise SynclineError(f"{self._name} unpacks to more than {MAX_UNPACKED_BYTES >> 20:,} MB. Save it as CSV.")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (SynclineError, KeyboardInterrupt, SystemExit):
            raise
        except PasswordError:
            raise SynclineError(f"{self._name} is protected by a password. Save it without one.") from None
        except BaseException as error:
            # A panic in the library's Rust code is no Exception, and has no class that can be imported.
            if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
                raise
            if "Cell limit exceeded" in str(error):  # its own limit
                raise self._too_wide("spans") from None
            raise SynclineError(
                f"{self._name} is damaged, cut short or not a workbook "
                f"({str(error).strip().rstrip('.')}). Have it sent again."
            ) from None


def shown(cell: Any) -> str:
    kind = type(cell)
    if kind is str:
        return cell
    if kind is float:
        if cell.is_integer() and abs(cell) <= 2**53:
            return str(int(cell))
        text = f"{cell:.15g}"
        return f"{Decimal(text):f}" if "e" in text else text
    if kind is bool:
        return str(cell).upper()
    if kind is timedelta:
        hours, rest = divmod(abs(cell), timedelta(hours=1))
        return f"{'-' * (cell < timedelta())}{hours:02}{str(rest)[1:]}"
    return cell.value if kind is CellError else str(cell)
