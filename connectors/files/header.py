"""Finds a delimited file's header and separator: those under which the wanted columns appear."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ...definitions.errors import SynclineError
from ...definitions.names import loosely

_DELIMITERS = ",;\t|"
SEARCHED_RECORDS = 50
_STAND_IN = "\x1f"  # parsers take one ASCII character as the separator


@dataclass(frozen=True)
class Layout:
    delimiter: str
    columns: list[str]
    lines_above: int  # before the first row of data
    spaced: bool = False  # a space follows each separator
    surplus: int = 0  # empty cells at the end of every row, beyond the header's


def one_character(delimiter: str) -> str:
    return delimiter if len(delimiter.encode()) == 1 else _STAND_IN


def tidy(name: str) -> str:
    return " ".join(name.split())


def position_of(name: str, columns: list[str], place: str) -> int:
    if columns.count(name) > 1:
        raise SynclineError(
            f"{place}: two columns are named '{name}'. "
            "Rename one, or name all of them with `columns` and `header: true`."
        )
    return columns.index(name)


def is_note(cells: Sequence[Any]) -> bool:
    """One cell that reads like a sentence or a remark, as no key does."""
    filled = [cell for cell in cells if not isinstance(cell, str) or cell.strip()]
    is_text = len(filled) == 1 and isinstance(filled[0], str)
    return is_text and bool(re.search(r"^[#*].* |\w: |\S +\S+ +\S", filled[0].strip()))


def find_layout(lines: list[str], delimiter: str | None, wanted: Sequence[str]) -> Layout | None:
    """None for a file with nothing in it."""
    stated, skipped = stated_delimiter(lines)
    known = set(map(loosely, wanted))
    candidates = [
        Layout(candidate, list(map(tidy, cells)), end)
        for candidate in ([delimiter] if delimiter else stated or _DELIMITERS)
        for cells, end in _records(lines, skipped, candidate)
    ]

    def merit(layout: Layout) -> tuple[int, ...]:
        found = len(known & set(map(loosely, layout.columns)))
        return found, -layout.lines_above, len(layout.columns)

    return max(candidates, key=merit, default=None)


def layout_of(columns: list[str], lines: list[str], delimiter: str | None, has_header: bool) -> Layout | None:
    """For columns that the job names itself: the separator that gives the first record that many."""
    stated, skipped = stated_delimiter(lines)
    firsts = [
        (candidate, *first)
        for candidate in ([delimiter] if delimiter else stated or _DELIMITERS)
        if (first := next(_records(lines, skipped, candidate), None))
    ]
    if not firsts:
        return None
    chosen, _, end = max(firsts, key=lambda first: (len(first[1]) == len(columns), len(first[1])))
    return Layout(chosen, columns, end if has_header else skipped)


def with_habits(layout: Layout, lines: list[str], has_header: bool) -> Layout:
    """Adds what the header and the first rows all do. One row alone may just have a separator too many."""
    header = lines[layout.lines_above - 1].rstrip() if has_header and layout.lines_above else ""
    cells = header.removesuffix(layout.delimiter).split(layout.delimiter)
    layout = replace(layout, spaced=len(cells) > 1 and all(cell.startswith(" ") for cell in cells[1:]))
    rows = [cells for cells, _ in _records(lines, layout.lines_above, layout.delimiter)]
    rows = [cells for cells in rows if not is_note(cells)]
    if len(widths := set(map(len, rows))) != 1:
        return layout
    width, named = widths.pop(), len(layout.columns)
    if width < named and not any(layout.columns[width:]):
        return replace(layout, columns=layout.columns[:width])
    if width > named and len(rows) > 1 and not any(cell for cells in rows for cell in cells[named:]):
        return replace(layout, surplus=width - named)
    return layout


def split_lines(text: str) -> list[str]:
    return list(io.StringIO(text, newline=""))


def stated_delimiter(lines: list[str]) -> tuple[str | None, int]:
    """Excel's `sep=;` line."""
    found = re.fullmatch(r'"?sep=([\t -~])"?[\r\n]*', lines[0], re.IGNORECASE) if lines else None
    return (found[1], 1) if found else (None, 0)


def _records(lines: list[str], skipped: int, delimiter: str) -> Iterator[tuple[list[str], int]]:
    """The first records that are not blank, each with the number of its last line."""
    single = one_character(delimiter)
    text = (line.replace(delimiter, single) for line in lines[skipped:])
    reader, found = csv.reader(text, delimiter=single, skipinitialspace=True), 0
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield [cell.replace(single, delimiter) for cell in cells], skipped + reader.line_num
                if (found := found + 1) == SEARCHED_RECORDS:
                    return
    except csv.Error:
        return
