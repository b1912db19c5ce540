"""Finds a delimited file's header and separator: those under which the wanted columns appear."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ...definitions.names import loosely

_DELIMITERS = ",;\t|"
_SEARCHED_RECORDS = 50


@dataclass(frozen=True)
class Layout:
    delimiter: str
    columns: list[str]
    lines_above: int  # before the first row of data


def find_layout(lines: list[str], delimiter: str | None, wanted: Sequence[str]) -> Layout | None:
    """None for a file with nothing in it."""
    stated, skipped = stated_delimiter(lines)
    known = set(map(loosely, wanted))
    candidates = [
        Layout(candidate, [" ".join(cell.split()) for cell in cells], end)
        for candidate in delimiter or stated or _DELIMITERS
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
        for candidate in delimiter or stated or _DELIMITERS
        if (first := next(_records(lines, skipped, candidate), None))
    ]
    if not firsts:
        return None
    chosen, _, end = max(firsts, key=lambda first: (len(first[1]) == len(columns), len(first[1])))
    return Layout(chosen, columns, end if has_header else skipped)


def split_lines(text: str) -> list[str]:
    return list(io.StringIO(text, newline=""))


def stated_delimiter(lines: list[str]) -> tuple[str | None, int]:
    """Excel's `sep=;` line."""
    found = re.fullmatch(r'"?sep=([\t -~])"?[\r\n]*', lines[0], re.IGNORECASE) if lines else None
    return (found[1], 1) if found else (None, 0)


def _records(lines: list[str], skipped: int, delimiter: str) -> Iterator[tuple[list[str], int]]:
    """The first records that are not blank, each with the number of its last line."""
    reader, found = csv.reader(lines[skipped:], delimiter=delimiter, skipinitialspace=True), 0
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield cells, skipped + reader.line_num
                if (found := found + 1) == _SEARCHED_RECORDS:
                    return
    except csv.Error:
        return
