"""One table, saved as CSV, as fixed-width text or as a workbook."""

import io
import json

import xlsxwriter

FORMATS = ["csv", "txt", "xlsx"]
WIDTHS = {"sku": 12, "name": 14, "qty": 6}
HEADER = list(WIDTHS)
ITEM = "CREATE TABLE item (sku TEXT PRIMARY KEY, name TEXT, qty INTEGER)"
DELETE = "delete: {scope: all, max_percent: 100}"


def workbook_of(fill, **options):
    """`fill` is given the workbook and its first sheet."""
    file = io.BytesIO()
    with xlsxwriter.Workbook(file, {"in_memory": True, "strings_to_formulas": False, **options}) as book:
        fill(book, book.add_worksheet("Items"))
    return file.getvalue()


def put_rows(sheet, rows):
    for number, row in enumerate(rows):
        sheet.write_row(number, 0, [row] if isinstance(row, str) else row)


def saved(format, rows):
    """A row is a list of cells, or a text that stands on its line as it is."""
    if format == "xlsx":
        return workbook_of(lambda _, sheet: put_rows(sheet, rows))
    lines = []
    for row in rows:
        if isinstance(row, str):
            lines.append(row)
            continue
        cells = ["" if cell is None else str(cell) for cell in row]
        if format == "csv":
            lines.append(",".join(cells))
        else:
            lines.append("".join(cell.ljust(width) for cell, width in zip(cells, WIDTHS.values(), strict=False)))
    return "".join(f"{line}\n" for line in lines).encode()


def options_for(format):
    return {"files": [f"feed.{format}"], **({"columns": WIDTHS, "header": True} if format == "txt" else {})}


def source_for(format, more=""):
    return f"connection: inbox, {json.dumps(options_for(format))[1:-1]}, {more}"


def load(workspace, format, content, options="", step=""):
    """Runs a step from this file, or from one that holds these rows, into the table `item`."""
    workspace.write(f"inbox/feed.{format}", saved(format, content) if isinstance(content, list) else content)
    workspace.step(step, source=source_for(format, options))
    return workspace.run()
