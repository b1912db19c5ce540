"""Reads a fixed-width file: one record a line, each cell at the same positions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import pyarrow as pa

from ....definitions.errors import SynclineError, plural
from ....delta.arrays import Mask, Positions, keep_where, mask, pc, with_nulls
from ...inputs import Record
from ...protocols import BrokenRecord, Chunk
from ...record_filter import Recognition
from ..byte_search import line_breaks
from ..delimited import records
from ..paths import limit_record
from ..tabular.batch import LineBatch
from ..tabular.classifier import LineClassifier
from ..tabular.header import SEARCHED_RECORDS
from ..tabular.known_records import skip_known
from ..tabular.lines import Line
from ..tabular.prefilters import TextLines
from ..tabular.reader import BaseTableReader
from ..tabular.total_labels import ends_in_labelled_row
from ..tabular.trailer import restated
from ..text import TextStream, split_lines
from .header import cells_of, find_header, line_of
from .widths import Widths, are_ascii

_HEAD_BYTES = 1 << 14
_END_OF_FILE = "\x1a"  # Ctrl-Z, with which older systems end a file
_ASCII_SPACES = " \t\n\v\f\r\x1c\x1d\x1e\x1f"
_ONE_RECORD_A_LINE = "Check that each record is on a line."


@dataclass(frozen=True)
class _Records:
    """The records of one block of the file."""

    texts: pa.Array  # with their line breaks
    lines: Positions
    lacks_last_break: bool  # the file ends in the last, without a line break
    recognition: Recognition | None  # the known ones are skipped


class FixedReader(BaseTableReader):
    """A `TableReader` for fixed-width text."""

    def _open_table(self) -> None:
        options = self._options
        self._text = TextStream(self._stream, self._name, options.encoding)
        self._spans = dict(zip(options.columns or (), options.spans, strict=True))
        self._widths = Widths(options, self._text.encoding, self._name)
        texts, lines = self._read_head()
        self._header: list[Line] = []
        self._above: list[str] = []
        titles: list[Line] = []
        if lines and options.has_header:
            self._header = find_header(lines, options, self.line_log)
            self._above = texts[: self._header[-1].number]
            titles = [line for line in lines if line.number < self._header[0].number]
        self._head = "".join(texts[len(self._above) :]).encode()
        self._classifier = LineClassifier(
            options, self.line_log, titles, list(self._spans), lambda line: cells_of(line.text, options)
        )
        if lines:
            self.columns = dict.fromkeys(self._spans)

    def extract(self, records: Sequence[Record]) -> bytes:
        wanted = [record.line for record in records]
        found: list[str] = []
        for block in self._blocks():
            found += block.texts.filter(np.isin(block.lines, wanted)).to_pylist()
        if self._options.trailer and self._classifier.trailer:
            newline = "\r\n" if found and found[0].endswith("\r\n") else "\n"
            found.append(restated(self._options.trailer, self._classifier.trailer, len(found)) + newline)
        return self._text.encoded("".join([*self._above, *found]).encode())

    def _chunks_of(self, columns: Sequence[str]) -> Iterator[Chunk]:
        spans = [self._spans[name] for name in columns]
        shortest = self._widths.total
        count = 0
        for block in self._blocks():
            texts = block.texts
            lines = block.lines
            lengths = self._widths.lengths(texts)
            count += len(lines)
            broken = []
            if block.lacks_last_break and self._is_cut(lengths, int(lines[-1]), shortest):
                size = plural(int(lengths[-1]), self._widths.unit)
                reason = f"has {size} where {self._widths.total} are expected, and no line break; it may be cut short"
                broken.append(BrokenRecord(int(lines[-1]), texts[-1].as_py().rstrip("\n"), reason))
                self.cut = True
                texts = texts[:-1]
                lines = lines[:-1]
                lengths = lengths[:-1]
            shortest = int(lengths.min(initial=shortest))
            self._widths.check_unit(texts, lines, lengths, spans)
            chunk = self._parse(texts, lines, block.recognition, columns)
            yield replace(chunk, broken=[*broken, *chunk.broken])
        self._classifier.check_count(count)

    def _parse(
        self, texts: pa.Array, lines: Positions, recognition: Recognition | None, columns: Sequence[str]
    ) -> Chunk:
        """Cuts these records into cells, but for the known ones."""
        is_new = np.ones(len(lines), bool)
        if recognition:
            is_new = ~recognition.is_known[: len(lines)]
        skipped_lines = lines[~is_new]
        texts = keep_where(texts, is_new)
        lines = lines[is_new]
        cells, is_torn = self._widths.cut(texts, [self._spans[name] for name in columns])
        broken = []
        for position in np.flatnonzero(is_torn):
            reason = "a column ends in the middle of a character; check `columns`, `width_unit` and `encoding`"
            broken.append(BrokenRecord(int(lines[position]), texts[position].as_py().rstrip("\r\n"), reason))
        values = [_values(keep_where(column, ~is_torn), ["", *self._options.nulls]) for column in cells]
        fingerprints = None
        if recognition:
            fingerprints = recognition.where(is_new).where(~is_torn).fingerprints
        rows = pa.table(values, names=list(columns))
        return Chunk(rows, self._name, lines[~is_torn], broken, fingerprints, skipped_lines)

    def _all_cells(self) -> Iterator[Chunk]:
        return self._chunks_of(list(self._spans))

    def _may_end_in_totals(self) -> bool:
        tail = self._text.tail(sum(map(len, self._above)))
        return ends_in_labelled_row(tail, lambda text: cells_of(text, self._options))

    def _read_head(self) -> tuple[list[str], list[Line]]:
        """The first lines, of which the last may go on; and those among them that are searched for the header."""
        searched = 1
        if self._options.has_header:
            searched = SEARCHED_RECORDS + (self._options.header_line or 0)
        head = ""
        while True:
            more = self._text.read(max(_HEAD_BYTES, len(head))).decode()
            head += more
            texts = split_lines(head.removeprefix("\ufeff"))
            if not more or sum(not text.isspace() for text in texts) > searched:
                break
            limit_record(len(head), self._name, len(texts), _ONE_RECORD_A_LINE)
        lines = (line_of(text, number) for number, text in enumerate(texts, 1) if text.strip().strip(_END_OF_FILE))
        return texts, list(islice(lines, searched))

    def _is_cut(self, lengths: Positions, line: int, shortest: int) -> bool:
        """Whether a last line without a line break is cut short. Any other may just lack its trailing blanks."""
        if line == 1 and lengths[-1] >= 2 * self._widths.total:
            raise SynclineError(f"{self._name}:1: the file has no line breaks. Put each record on a line.")
        return bool(lengths[-1] < lengths[:-1].min(initial=shortest))

    def _blocks(self) -> Iterator[_Records]:
        rest = self._head
        first_line = len(self._above) + 1
        is_last = False
        while not is_last:
            more = self._text.read(max(records.BLOCK_BYTES, len(rest)))
            is_last = not more
            text = rest + more
            lacks_last_break = False
            if is_last:
                text = text.removesuffix(_END_OF_FILE.encode())
                lacks_last_break = bool(text) and not text.endswith((b"\n", b"\r"))
                if text and not text.endswith(b"\n"):
                    text += b"\n"
            data = np.frombuffer(text, np.uint8)
            bounds = np.concatenate([[0], line_breaks(text) + 1])
            buffers = [None, pa.py_buffer(bounds.astype(np.int32)), pa.py_buffer(data)]
            texts = pa.Array.from_buffers(pa.string(), len(bounds) - 1, buffers)
            lines = TextLines(data, bounds[:-1], bounds[1:] - 1)
            recognition = None
            record_filter = self.record_filter
            if record_filter:
                recognition = record_filter.recognise(lines.texts(), f"fixed width in {self._text.encoding}")
                if lacks_last_break:
                    recognition.positions[-1] = -1  # it may be cut, even if it equals a known record
                lines = replace(lines, is_known=recognition.is_known)
            is_record = self._classify(texts, lines, first_line, is_last)
            if record_filter and recognition:
                recognition = skip_known(record_filter, recognition, lines, is_record, self._options)
            rest = text[bounds[len(is_record)] :]
            limit_record(len(rest), self._name, first_line + len(is_record), _ONE_RECORD_A_LINE)
            if is_record.any():
                yield _Records(
                    texts=keep_where(texts[: len(is_record)], is_record),
                    lines=np.flatnonzero(is_record) + first_line,
                    lacks_last_break=lacks_last_break and bool(is_record[-1]),
                    recognition=recognition,
                )
            first_line += len(is_record)

    def _classify(self, texts: pa.Array, lines: TextLines, first_line: int, is_last: bool) -> Mask:
        """Which lines are records. It may leave the last ones to the next block."""
        rules = lines.starting_in(b" \t\r\n\f-=_+|")
        rules = rules[mask(pc.match_substring_regex(texts.take(rules), r"^[\s|+]*[-=_]{2}"))]
        page_starts = np.flatnonzero(lines.data.take(lines.starts) == ord("\f"))
        batch = LineBatch(
            line_at=lambda position: line_of(texts[position].as_py(), first_line + position),
            texts_at=texts.take,
            blank=mask(pc.utf8_is_space(texts)),
            repeated_headers=lines.equal_to([line.text.removeprefix("\f").encode() for line in self._header]),
            possible_non_records=np.concatenate([rules, page_starts, lines.starting_like(self._options.skip_lines)]),
            possible_titles=lines.blank_at(self._offsets_beyond_titles()),
            possible_totals=lambda: lines.mentioning_totals,
            is_last=is_last,
        )
        return self._classifier.classify(batch)

    def _offsets_beyond_titles(self) -> list[int]:
        """The first and the last offset of the last column, and of each other in the right half of a line."""
        spans = sorted(self._spans.values(), reverse=True)
        offsets = []
        for start, end in spans:
            if not offsets or start * 2 > self._widths.total:
                offsets += [end - 1, start]
        return offsets


def _values(cells: pa.Array, nulls: list[str]) -> pa.Array:
    """The cells without their padding, and null where they are empty."""
    if are_ascii(cells):
        trimmed = pc.ascii_trim(cells, _ASCII_SPACES)  # which is much faster
    else:
        trimmed = pc.utf8_trim_whitespace(cells)
    if nulls == [""] and pc.min(pc.binary_length(trimmed)).as_py():
        return trimmed  # none is empty, which saves a copy
    return with_nulls(trimmed, nulls)
