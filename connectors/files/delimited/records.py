"""Splits delimited text into records, so that each has its line and a broken quote spoils only its own.

Arrow's parser gives no lines and lets some broken quoting through, so it only sees what passed here.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from ....concurrency.threads import in_background
from ....definitions.errors import SynclineError
from ....delta.arrays import Mask
from ...protocols import BrokenRecord
from ...record_filter import Recognition, RecordFilter
from ..byte_search import Bytes, bits_of, line_breaks
from ..options import FileSourceOptions
from ..paths import limit_record
from ..tabular.batch import LineBatch
from ..tabular.classifier import LineClassifier
from ..tabular.known_records import skip_known
from ..tabular.lines import Line
from ..tabular.prefilters import TextLines
from .layout import Layout
from .quotes import Offsets, Quotes, are_clear, quoted_bits, scan_quotes
from .stray_breaks import LONGEST_RUN, odd_ends, split_records, swallowing_records

BLOCK_BYTES = 1 << 24
_MANY_KNOWN_ROWS = 3_000_000
_LF, _CR, _SPACE = b"\n\r "

_UNCLOSED = "a quote is opened and never closed"
_TEXT_AFTER_QUOTE = "text follows a closing quote"
_BARE_BREAK = "a cell holds a line break; put quotes around that cell"
_SWALLOWS = (
    "a quote runs on over lines that look like records; "
    "set `quote: none` if it is part of the text, or `quote: '\"'` if the cell does hold those lines"
)


@dataclass(frozen=True)
class Block:
    """Whole, well-quoted records. Where any other line stood, there are now only line feeds."""

    data: memoryview
    starts: Offsets  # of each record that is left
    ends: Offsets
    lines: Offsets
    broken: list[BrokenRecord]
    open_quote: bool  # the text ends inside quotes
    has_formulas: bool  # a cell may be written as ="007"
    has_inner_breaks: bool  # a record may span lines
    recognition: Recognition | None  # the known records are skipped

    def text_of(self, wanted: Mask) -> memoryview:
        """The block's text with only these records. Like all of it, it starts with a blank line."""
        if wanted.all():
            return self.data
        records = TextLines(np.frombuffer(self.data, np.uint8), self.starts, self.ends)  # with any blank lines below
        return memoryview(records.text_of(wanted))


@dataclass
class _Text:
    """A block's text while it is split. Its first record is a blank line that the file does not have."""

    text: bytearray
    data: Bytes
    ends: Offsets  # of each record: the last byte of its line break
    end_lines: Offsets  # how many line breaks come before that
    quotes: Quotes | None  # None if all are sound
    faults: dict[int, str]  # by an offset in a record, why it is broken
    recognition: Recognition | None = None  # of all records but the first

    def keep_ends(self, kept: Mask | slice) -> None:
        self.ends = self.ends[kept]
        self.end_lines = self.end_lines[kept]
        self.recognition = None


class RecordSplitter:
    """Splits one file into blocks, whose separator is one character and whose escaped characters are masked."""

    def __init__(
        self,
        layout: Layout,
        options: FileSourceOptions,
        classifier: LineClassifier,
        headers: Sequence[str],
        record_filter: RecordFilter | None,
    ) -> None:
        """`headers` are the header's lines, to know them again."""
        self._layout = layout
        self._options = options
        self._classifier = classifier
        self._dialect = layout.dialect
        self._separator = layout.dialect.separator.encode()
        self._quote = layout.dialect.quote.encode()
        self._headers = [line.replace(layout.dialect.delimiter, layout.dialect.separator).encode() for line in headers]
        self._filter = record_filter
        # Whether lines are looked up before their quotes are checked. It ends with the first block where that fails.
        self._tries_lines_first = bool(record_filter and record_filter.is_skipping and not layout.spaced)

    def blocks(self, read: Callable[[int], bytes], head: bytes, name: str) -> Iterator[Block]:
        """The file's blocks. `head` was read already, and starts below the header.

        The next block is read while one is split.
        """
        delimiter = self._dialect.delimiter.encode()
        rest = head
        unchecked = head
        line = self._layout.lines_above + 1
        is_last = False
        size = BLOCK_BYTES
        if self._filter and len(self._filter.skipped) > _MANY_KNOWN_ROWS:
            size //= 2  # about ten blocks' worth is in memory, beside an index that is large already
        reading = in_background(partial(read, size))
        while not is_last:
            more = reading.result()
            is_last = not more
            # A blank line goes first, since Arrow would drop a byte-order mark at the start of any block.
            text = bytearray().join([b"\n", rest, more or b"\n"])
            known = text
            if delimiter != self._separator:
                if self._separator in more or self._separator in unchecked:
                    raise SynclineError(f"{name} holds the control character U+001F, which this `delimiter` rules out.")
                unchecked = b""
                text = text.replace(delimiter, self._separator)
                known = text
                if not is_last:  # the last bytes may be the start of a separator
                    known = text[: max(1, len(text) - len(delimiter) + 1)]
            del more
            reading = in_background(partial(read, max(size, len(rest))))
            try:
                block, used, lines = self._split(known, line - 1, is_last)
            finally:
                reading.exception()  # waits, since the caller may use the stream between two blocks
            rest = bytes(memoryview(text)[used:])
            line += lines - 1
            limit_record(len(rest), name, line, "Look there for a quote that is never closed.")
            yield block

    def _split(self, given: bytearray, first_line: int, is_last: bool) -> tuple[Block, int, int]:
        """The block, and how many bytes and lines it takes from the text."""
        found = self._records_in(given, is_last)
        if self._layout.width > 1:
            self._join_split_records(found, is_last)
        starts = _each_after(found.ends, 0)
        lines = _each_after(found.end_lines, first_line)

        def text_at(record: int) -> str:
            text = found.text[starts[record] : found.ends[record]].decode(errors="replace")
            return self._dialect.as_given(text.rstrip("\r"))

        def line_at(record: int) -> Line:
            return self._dialect.line(text_at(record), int(lines[record]))

        faults = {int(np.searchsorted(found.ends, offset)): reason for offset, reason in found.faults.items()}
        recognition = found.recognition or self._recognise(found.data, found.ends)
        is_known = recognition.is_known if recognition else None
        records = TextLines(found.data, starts[1:], found.ends[1:], is_known)  # the first is not the file's
        is_record = self._classify(found.text, records, line_at, is_last)
        count = len(is_record)
        broken = []
        for record, reason in sorted(faults.items()):
            if record < count and is_record[record]:
                is_record[record] = False
                text = text_at(record)
                broken.append(BrokenRecord(int(lines[record]), text, self._with_remedy(reason, text)))
        if self._filter and recognition:
            if found.quotes:
                loose = np.searchsorted(records.ends, found.quotes.loose)
                recognition = recognition.without_fingerprints(loose[loose < len(records.ends)])
            recognition = skip_known(self._filter, recognition, records, is_record[1:], self._options)
        found.keep_ends(slice(count))
        block = self._block(found, starts[:count], lines[:count], is_record, broken, recognition)
        return block, int(found.ends[-1]) + 1, int(found.end_lines[-1]) + 1

    def _recognise(self, data: Bytes, ends: Offsets) -> Recognition | None:
        """Looks up the records that end here, but for the first. None without a filter."""
        if self._filter is None:
            return None
        layout = self._layout
        records = TextLines(data, ends[:-1] + 1, ends[1:]).texts()
        return self._filter.recognise(records, repr([layout.dialect, layout.columns, layout.width, layout.spaced]))

    def _records_in(self, given: bytearray, is_last: bool) -> _Text:
        """Finds the line breaks that end a record, which are those that are neither escaped nor quoted."""
        all_breaks = line_breaks(given)
        if not self._dialect.escape:
            return self._lines_as_records(given, all_breaks) or self._records_between(given, all_breaks, is_last)
        text = self._dialect.masked(given)
        if is_last:  # the last line feed is not the file's, and so cannot be escaped
            text = self._dialect.masked(given[:-1]) + b"\n"
        at_breaks = np.frombuffer(text, np.uint8)[all_breaks]
        found = self._records_between(text, all_breaks[(at_breaks == _LF) | (at_breaks == _CR)], is_last)
        found.end_lines = np.searchsorted(all_breaks, found.ends)
        return found

    def _lines_as_records(self, text: bytearray, breaks: Offsets) -> _Text | None:
        """The text's lines, if each is a known record or has sound quotes of its own. That spares most a check."""
        if not self._tries_lines_first or not self._quote:
            return None
        data = np.frombuffer(text, np.uint8)
        recognition = self._recognise(data, breaks)
        assert recognition
        is_new = ~recognition.is_known
        new_lines = TextLines(data, breaks[:-1] + 1, breaks[1:]).text_of(is_new)
        quoted = quoted_bits(new_lines, self._separator, self._quote)
        if quoted is None or not are_clear(quoted, np.cumsum(np.diff(breaks)[is_new])).all():
            self._tries_lines_first = False
            return None
        return _Text(text, data, breaks, np.arange(len(breaks)), None, {}, recognition)

    def _records_between(self, text: bytearray, breaks: Offsets, is_last: bool) -> _Text:
        """Finds which of these line breaks are outside quotes, and the records whose quotes are broken."""
        data = np.frombuffer(text, np.uint8)
        if not self._quote or self._quote not in text:
            return _Text(text, data, breaks, np.arange(len(breaks)), None, {})
        quoted = quoted_bits(text, self._separator, self._quote)
        is_end = np.ones(len(breaks), bool)
        if quoted is not None:
            is_end = are_clear(quoted, breaks)
        quotes = None
        if quoted is None or (is_last and not is_end[-1]):
            quotes = scan_quotes(text, self._separator, self._quote, breaks, is_last, self._layout.spaced)
            is_end = np.searchsorted(quotes.sound, breaks) % 2 == 0
        faults = {}
        if not is_end.all() and self._options.quote is None and self._layout.width > 1:
            [separators] = bits_of(data, self._separator)
            # A quote that swallows a record swallows a line break and a separator.
            if quotes or quoted is None or (quoted & separators).any():
                faults = dict.fromkeys(swallowing_records(text, separators, breaks, is_end, self._layout), _SWALLOWS)
        if quotes:
            for offset, is_unclosed in quotes.bad:
                faults[offset] = _UNCLOSED if is_unclosed else _TEXT_AFTER_QUOTE
        return _Text(text, data, breaks[is_end], np.flatnonzero(is_end), quotes, faults)

    def _join_split_records(self, found: _Text, is_last: bool) -> None:
        """Makes one broken record of the lines that a bare line break has parted."""
        is_odd = odd_ends(found.data, found.ends, self._layout.newline)
        if is_odd is None:
            return
        is_end = np.ones(len(is_odd), bool)
        unfinished = len(is_odd) - 1 - int(np.flatnonzero(~is_odd)[-1])
        if is_last:
            is_odd[-1] = False
        elif 0 < unfinished <= LONGEST_RUN:
            is_end[-unfinished:] = False  # their record may end in the next block
        for run in split_records(found.text, found.data, found.ends, is_odd, self._layout):
            is_end[run[0] : run[-1]] = False
            found.faults.setdefault(int(found.ends[run[-1]]), _BARE_BREAK)
        if not is_end.all():
            found.keep_ends(is_end)

    def _classify(self, text: bytearray, lines: TextLines, line_at: Callable[[int], Line], is_last: bool) -> Mask:
        """Which records are no blank lines, titles and the like. It may leave the last ones to the next block."""
        layout = self._layout
        blank, rules = self._blanks_and_rules(text, lines)
        non_records = [rules, lines.starting_like(self._options.skip_lines)]
        repeated_headers = np.zeros(0, np.int64)
        titles = np.zeros(0, np.int64)
        if layout.width > 1:
            non_records.append(lines.made_like(self._dialect.separator.join(layout.columns), 2 * len(layout.columns)))
            repeated_headers = lines.equal_to(self._headers)
            titles = lines.ending_in_empty_cells(layout.width - 1, self._separator, self._quote, layout.newline)
        batch = LineBatch(
            line_at=lambda position: line_at(position + 1),
            texts_at=lines.texts_at,
            blank=blank,
            repeated_headers=repeated_headers,
            possible_non_records=np.concatenate(non_records),
            possible_titles=titles,
            possible_totals=lambda: lines.mentioning_totals,
            is_last=is_last,
            ends_in_break=bool(blank[-1:].all()),
        )
        return np.append(False, self._classifier.classify(batch))

    def _blanks_and_rules(self, text: bytearray, lines: TextLines) -> tuple[Mask, Offsets]:
        """The records with nothing in any cell, as spreadsheets leave them; and those that may be rules."""
        spaces = b" \t\f\x1a".replace(self._separator, b"")  # older systems end a file with Ctrl-Z
        empty_cell = rb"[%b]*+" % spaces
        if self._quote:
            quote = re.escape(self._quote)
            empty_cell = rb"%b[ \t]*%b|%b" % (quote, quote, empty_cell)
        blank_line = re.compile(rb"(?:(?:%b)(?:%b|\r?\Z))*+" % (empty_cell, re.escape(self._separator)))
        rule = re.compile(rb"[-=_+|\s%b]++" % re.escape(self._quote + self._separator))
        candidates = lines.starting_in(b" \t\r\n\f\x1a-=_+|" + self._quote + self._separator)
        starts = lines.starts[candidates].tolist()
        ends = lines.ends[candidates].tolist()
        blank = np.zeros(len(lines.starts), bool)
        rules = []
        for record, start, end in zip(candidates.tolist(), starts, ends, strict=True):
            if blank_line.fullmatch(text, start, end):
                blank[record] = True
            elif rule.fullmatch(text, start, end):
                rules.append(record)
        return blank, np.array(rules, np.int64)

    def _with_remedy(self, fault: str, text: str) -> str:
        quote = self._dialect.quote
        if fault not in (_UNCLOSED, _TEXT_AFTER_QUOTE):
            return fault
        if f"\\{quote}" in text and not self._dialect.escape:
            return f"{fault}; if a backslash escapes quotes in this file, set `escape: '\\'`"
        return f"{fault}; inside quotes, write {quote} as {quote * 2}, or set `quote: none` if no cell is ever quoted"

    def _block(
        self,
        found: _Text,
        starts: Offsets,
        lines: Offsets,
        kept: Mask,
        broken: list[BrokenRecord],
        recognition: Recognition | None,
    ) -> Block:
        """The block of the kept records, without padding."""
        dropped = np.flatnonzero(~kept)
        for start, end in zip(starts[dropped].tolist(), found.ends[dropped].tolist(), strict=True):
            found.data[start:end] = _LF
        used = int(found.ends[-1]) + 1
        data = memoryview(found.text)[:used]
        starts = starts[kept]
        ends = found.ends[kept]
        padding = self._padding(found.data[:used], found.quotes)
        if len(padding):
            data = np.delete(found.data[:used], padding).data
            starts = starts - np.searchsorted(padding, starts)
            ends = ends - np.searchsorted(padding, ends)
        open_quote = any(record.reason.startswith(_UNCLOSED) for record in broken)
        has_formulas = bool(self._quote) and _holds_formula(found.text, found.data)
        has_inner_breaks = int(found.end_lines[-1]) >= len(found.ends)
        return Block(data, starts, ends, lines[kept], broken, open_quote, has_formulas, has_inner_breaks, recognition)

    def _padding(self, data: Bytes, quotes: Quotes | None) -> Offsets:
        """The spaces that belong to no cell."""
        padding = np.zeros(0, np.int64)
        if quotes:
            padding = np.array(quotes.padding, np.int64)
        if self._layout.spaced:
            spaces = np.flatnonzero((data[:-1] == self._separator[0]) & (data[1:] == _SPACE)) + 1
            if self._quote:
                sound = quotes.sound if quotes else np.flatnonzero(data == self._quote[0])
                spaces = spaces[np.searchsorted(sound, spaces) % 2 == 0]
            padding = np.union1d(padding, spaces)
        padding = padding[padding < len(data)]
        return padding[data[padding] == _SPACE]


def _each_after(ends: Offsets, first: int) -> Offsets:
    """Where each piece starts, counted from `first`, given where each ends."""
    starts = np.full(len(ends), first)
    np.add(ends[:-1], first + 1, out=starts[1:])
    return starts


def _holds_formula(text: bytearray, data: Bytes) -> bool:
    """Whether it holds `="`. A search for one byte is many times faster than one for two."""
    if b"=" not in text or b'"' not in text:
        return False
    return bool((data[np.flatnonzero(data[:-1] == ord("=")) + 1] == ord('"')).any())
