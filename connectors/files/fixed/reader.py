"""Reads a fixed-width file: one record a line, each cell at the same positions."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from ....definitions.column_types import ColumnType
from ....definitions.errors import SynclineError, plural
from ....definitions.names import loosely
from ....delta.arrays import Mask, Positions, keep_where, mask, pc, without
from ...protocols import BrokenRecord, Chunk
from ..delimited import records
from ..delimited.layout import split_lines
from ..options import FileSourceOptions
from ..paths import limit_record
from ..readers import Record
from ..spelling.tally import text_of
from ..tabular.account import Account, Reason
from ..tabular.header import SEARCHED_RECORDS, no_header
from ..tabular.lines import Line
from ..tabular.sieve import Sieve, Stretch
from ..tabular.suspects import Bytes, repeats_of, starting_in, starting_like
from ..tabular.total_labels import has_labelled_row
from ..tabular.trailer import restated
from ..text import TextStream, line_breaks
from .widths import Widths

_HEAD_BYTES = 1 << 14
_END_OF_FILE = "\x1a"  # Ctrl-Z, with which older systems end a file
_TITLE_LINES = 10


class FixedReader:
    """A `TableReader` for fixed-width text."""

    empty_is_null = True

    def __init__(
        self,
        stream: BinaryIO,
        name: str,
        options: FileSourceOptions,
        wanted: Sequence[str],
        hints: Mapping[str, str] | None = None,
    ) -> None:
        self._text = TextStream(stream, name, options.encoding)
        self._name = name
        self._options = options
        self._spans = dict(zip(options.columns or (), options.spans, strict=True))
        self._widths = Widths(options, self._text.encoding, name)
        self.cut = False
        self.account = Account(name)
        self.choices: dict[str, str] = {}
        self._searched_lines = SEARCHED_RECORDS + (options.header_line or 0) if options.has_header else 1
        texts = self._read_head()
        filled = (_line(text, number) for number, text in enumerate(texts, 1) if text.strip().strip(_END_OF_FILE))
        lines = list(islice(filled, self._searched_lines))
        self._header = self._find_header(lines) if lines and options.has_header else []
        titles = [line for line in lines if self._header and line.number < self._header[0].number]
        self.account.leave_out(Reason.TITLE, [line.number for line in titles])
        self._above = texts[: self._header[-1].number] if self._header else []
        self._head = "".join(texts[len(self._above) :]).encode()
        self._sieve = Sieve(options, self.account, titles, None)
        self.columns: dict[str, ColumnType | None] = dict.fromkeys(self._spans) if lines else {}

    def chunks(self, columns: Sequence[str]) -> Iterator[Chunk]:
        nulls = ["", *self._options.nulls]
        spans = [self._spans[name] for name in columns]
        shortest = self._widths.total
        count = 0
        for text, lines, is_unfinished in self._records():
            count += len(lines)
            lengths = self._widths.lengths(text)
            broken = []
            if is_unfinished and self._is_cut(lengths, int(lines[-1]), shortest):
                size = plural(int(lengths[-1]), self._widths.unit)
                reason = f"has {size} where {self._widths.total} are expected, and no line break; it may be cut short"
                broken.append(BrokenRecord(int(lines[-1]), text[-1].as_py().rstrip("\n"), reason))
                self.cut = True
                text = text[:-1]
                lines = lines[:-1]
                lengths = lengths[:-1]
            shortest = int(lengths.min(initial=shortest))
            cells, torn = self._widths.cut(text, lines, lengths, spans)
            if torn.any():
                reason = "a column ends in the middle of a character; check `columns`, `width_unit` and `encoding`"
                for place in np.flatnonzero(torn):
                    broken.append(BrokenRecord(int(lines[place]), text[place].as_py().rstrip("\r\n"), reason))
            cells = [_values(keep_where(cell, ~torn), nulls) for cell in cells]
            yield Chunk(pa.table(cells, names=list(columns)), self._name, lines[~torn], broken)
        self._sieve.check_count(count)

    def all_cells(self) -> Iterator[Chunk]:
        return self.chunks(list(self._spans))

    def may_have_totals(self) -> bool:
        start, end = self._text.edges()
        below_header = start[sum(map(len, self._above)) :]
        spans = self._spans.values()
        return has_labelled_row(f"{below_header}\n{end}", lambda text: [text[first:last] for first, last in spans])

    def extract(self, records: Sequence[Record]) -> bytes:
        wanted = [record.line for record in records]
        found: list[str] = []
        for text, lines, _ in self._records():
            found += text.filter(np.isin(lines, wanted)).to_pylist()
        if self._options.trailer and self._sieve.trailer:
            end = "\r\n" if found and found[0].endswith("\r\n") else "\n"
            found.append(restated(self._options.trailer, self._sieve.trailer, len(found)) + end)
        return self._text.encoded("".join([*self._above, *found]).encode())

    def _read_head(self) -> list[str]:
        """The first lines, enough of them to hold the header. The last may go on."""
        head = ""
        while True:
            more = self._text.read(max(_HEAD_BYTES, len(head))).decode()
            head += more
            texts = split_lines(head.removeprefix("\ufeff"))
            if not more or sum(not text.isspace() for text in texts) > self._searched_lines:
                return texts
            limit_record(len(head), self._name, len(texts), "Check that each record is on a line.")

    def _find_header(self, lines: list[Line]) -> list[Line]:
        options = self._options
        if options.header_line:
            starts = [start for start, line in enumerate(lines) if line.number == options.header_line]
        else:
            firsts = enumerate(lines[:SEARCHED_RECORDS])
            starts = [start for start, line in firsts if not (line.is_rule or line.starts_with(options.skip_lines))]
        if not starts:
            raise no_header(self._name, options)
        start = self._below_titles(starts, lines)
        return lines[start : start + options.header_rows]

    def _below_titles(self, starts: list[int], lines: list[Line]) -> int:
        """The first line, unless one has most of the columns' names, or is underlined and holds no digit."""
        names = {loosely(name) for name in self._spans}
        for start in starts:
            words = {loosely(word) for word in (*lines[start].cells, *lines[start].text.split())}
            if len(names & words) * 2 > len(names):
                return start
        for start in starts:
            below = start + self._options.header_rows
            if below >= min(len(lines), _TITLE_LINES) or not lines[below].is_rule:
                continue
            if start == starts[0] or re.search(r"\d", lines[start].text):
                break
            above = lines[start - 1]
            if lines[start].number > above.number + 1 or above.is_rule or re.search(r"\d", above.text):
                return start
            raise SynclineError(
                f"{self._name}: line {lines[starts[0]].number} and line {lines[start].number} could each be the "
                "header. Name one with `header_line`."
            )
        return starts[0]

    def _is_cut(self, lengths: Positions, line: int, shortest: int) -> bool:
        """Judges a last line without a line break. Any other may just lack its trailing blanks."""
        if line == 1 and lengths[-1] >= 2 * self._widths.total:
            raise SynclineError(f"{self._name}:1: the file has no line breaks. Put each record on a line.")
        return bool(lengths[-1] < lengths[:-1].min(initial=shortest))

    def _records(self) -> Iterator[tuple[pa.Array, Positions, bool]]:
        """Records with their line breaks; their numbers; and whether the file ends in the last, without a break."""
        rest = self._head
        line = len(self._above) + 1
        is_last = False
        while not is_last:
            more = self._text.read(max(records.BLOCK_BYTES, len(rest)))
            is_last = not more
            text = rest + more
            is_unfinished = False
            if is_last:
                text = text.removesuffix(_END_OF_FILE.encode())
                is_unfinished = bool(text) and not text.endswith((b"\n", b"\r"))
                text += b"\n" if text and not text.endswith(b"\n") else b""
            data = np.frombuffer(text, np.uint8)
            bounds = np.concatenate([[0], line_breaks(text, data) + 1])
            found = text_of(bounds.astype(np.int32), data)
            is_record = self._sift(found, data, bounds, line, is_last)
            rest = text[bounds[len(is_record)] :]
            limit_record(len(rest), self._name, line + len(is_record), "Check that each record is on a line.")
            if is_record.any():
                kept = keep_where(found[: len(is_record)], is_record)
                yield kept, np.flatnonzero(is_record) + line, is_unfinished and bool(is_record[-1])
            line += len(is_record)

    def _sift(self, found: pa.Array, data: Bytes, bounds: Positions, first_line: int, is_last: bool) -> Mask:
        starts = bounds[:-1]
        ends = bounds[1:] - 1
        rules = starting_in(b" \t\r\n\f-=_+|", data, starts, ends)
        rules = rules[mask(pc.match_substring_regex(found.take(rules), r"^[\s|+]*[-=_]{2}"))]
        pages = np.flatnonzero(data.take(starts) == ord("\f"))
        suspects = np.concatenate([rules, pages, starting_like(self._options.skip_lines, data, starts, ends)])
        headers = [line.text.removeprefix("\f").encode() for line in self._header]

        def line_at(position: int) -> Line:
            return _line(found[position].as_py(), first_line + position)

        blank = mask(pc.utf8_is_space(found))
        return self._sieve.sift(Stretch(line_at, blank, suspects, repeats_of(headers, data, starts, ends), is_last))


def _values(cells: pa.Array, nulls: list[str]) -> pa.Array:
    trimmed = pc.utf8_trim_whitespace(cells)
    if nulls == [""] and pc.min(pc.binary_length(trimmed)).as_py():
        return trimmed  # none is empty, which saves a copy
    return without(trimmed, nulls)


def _line(text: str, number: int) -> Line:
    """A title or a note knows nothing of the columns, so its cells are what wide gaps set apart."""
    return Line(number, text.rstrip("\r\n"), re.split(r"\s{2,}", text.strip()))
