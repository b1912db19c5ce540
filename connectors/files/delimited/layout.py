"""Finds how a delimited file is laid out: its separator, its header, and the habits of its rows."""

import io
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice

from ..options import FileSourceOptions
from ..tabular.header import SEARCHED_RECORDS, Header, HeaderSearch
from ..tabular.lines import Line
from .dialect import Dialect

_DELIMITERS = ",;\t|"


@dataclass(frozen=True)
class Layout:
    """How one delimited file is read."""

    dialect: Dialect
    columns: list[str]
    lines_above: int  # before the first row of data
    header: Header | None = None
    spaced: bool = False  # a space follows each separator
    surplus: int = 0  # empty cells at the end of every row, beyond the header's
    newline: str = "\n"

    @property
    def width(self) -> int:
        return len(self.columns) + self.surplus


def find_layout(
    texts: list[str], options: FileSourceOptions, search: HeaderSearch, usual_delimiter: str | None
) -> Layout | None:
    """The layout that shows the most wanted columns in these first lines; None if they show none at all."""
    stated, skipped = stated_delimiter(texts)
    if options.skip_lines:  # a quote in a comment opens no cell
        starts = tuple(options.skip_lines)
        texts = [text.replace(options.quote_character, "") if text.startswith(starts) else text for text in texts]
    delimiters = [options.delimiter] if options.delimiter else list(stated or _DELIMITERS)
    if len(delimiters) > 1:
        delimiters = [one for one in delimiters if one not in (options.quote_character, options.escape)]
        start = "".join(texts[: 4 * SEARCHED_RECORDS + (options.header_line or 0)])
        present = [one for one in delimiters if one in start]
        if len(options.columns or ()) != 1 and present:
            delimiters = present
    layouts = [_layout_with(one, texts, skipped, options, search) for one in delimiters]
    candidates = [candidate for candidate in layouts if candidate]
    if len(candidates) < 2:
        return candidates[0][0] if candidates else None

    def merit(candidate: tuple[Layout, list[Line]]) -> tuple[int, ...]:
        layout, lines = candidate
        records = _records(lines, options) or lines
        if layout.header:
            records = [lines[0], *_records(lines[1:], options)]
        width = len(records[0].cells)
        found = layout.header.found if layout.header else 0
        if options.columns:
            found = width == len(options.columns)
        is_usual = layout.dialect.delimiter == usual_delimiter and width > 1
        return found, is_usual, _is_even(records), -layout.lines_above, width

    return max(candidates, key=merit)[0]


def _layout_with(
    delimiter: str, texts: list[str], skipped: int, options: FileSourceOptions, search: HeaderSearch
) -> tuple[Layout, list[Line]] | None:
    """The layout under this separator, and its first lines from the header on."""
    dialect = Dialect(delimiter, options.quote_character, options.escape or "")
    lines = _first_lines(texts, skipped, dialect, SEARCHED_RECORDS + (options.header_line or 0))
    if not options.has_header:
        return (Layout(dialect, options.columns or [], skipped), lines) if lines else None
    header = search.find(lines)
    if header is None:
        return None
    layout = Layout(dialect, options.columns or header.names, header.last_number, header)
    return layout, [header.lines[-1], *header.below]


def with_habits(layout: Layout, texts: list[str], options: FileSourceOptions) -> Layout:
    """Adds what the header and the first rows all do. One row alone may just have a separator too many."""
    delimiter = layout.dialect.delimiter
    header = texts[layout.lines_above - 1] if layout.header else ""
    cells = header.rstrip().removesuffix(delimiter).split(delimiter)
    is_spaced = len(cells) > 1 and all(cell.startswith(" ") for cell in cells[1:])
    layout = replace(layout, spaced=is_spaced, newline=_newline([header] if header else texts))
    lines = _first_lines(texts, layout.lines_above, layout.dialect, SEARCHED_RECORDS)
    if all(len(line.cells) == len(layout.columns) for line in lines):
        return layout
    rows = [line.cells for line in _records(lines, options)]
    widths = set(map(len, rows))
    if len(widths) != 1:
        return layout
    width = widths.pop()
    named = len(layout.columns)
    if width < named and not any(layout.columns[width:]):
        return replace(layout, columns=layout.columns[:width])
    if width > named and len(rows) > 1 and not any(cell for cells in rows for cell in cells[named:]):
        return replace(layout, surplus=width - named)
    return layout


def split_lines(text: str) -> list[str]:
    return list(io.StringIO(text, newline=""))


def stated_delimiter(texts: list[str]) -> tuple[str | None, int]:
    """The separator that Excel's `sep=;` line states, and how many lines that takes."""
    found = re.fullmatch(r'"?sep=([\t -~])"?[\r\n]*', texts[0], re.IGNORECASE) if texts else None
    return (found[1], 1) if found else (None, 0)


def _first_lines(texts: list[str], skipped: int, dialect: Dialect, count: int) -> list[Line]:
    lines = dialect.lines(islice(texts, skipped, None), skipped + 1)
    return list(islice((line for line in lines if line.filled), count))


def _records(lines: Sequence[Line], options: FileSourceOptions) -> list[Line]:
    """Those of the lines that show how records are written."""
    starts = list(options.skip_lines)
    if options.trailer:
        starts.append(options.trailer.starts_with)
    return [
        line for line in lines if not (line.is_sentence or line.is_rule or line.is_footer or line.starts_with(starts))
    ]


def _is_even(lines: Sequence[Line]) -> bool:
    """Whether the first line has several cells, and the second and most others have as many."""
    width = len(lines[0].cells)
    fits = [len(line.cells) == width or (len(line.cells) == width + 1 and not line.cells[-1]) for line in lines]
    return width > 1 and all(fits[:2]) and sum(fits) * 2 > len(fits)


def _newline(texts: list[str]) -> str:
    for newline in ("\r\n", "\n", "\r"):
        if any(text.endswith(newline) for text in texts):
            return newline
    return "\n"
