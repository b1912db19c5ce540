"""Reads a CSV file as text. Typing comes later, from the target."""

import codecs
import re
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.csv

from ...definitions.column_types import ColumnType
from ...definitions.errors import SynclineError, plural
from ...delta.threads import in_order
from ..protocols import BrokenRecord, Chunk
from .header import Layout, find_layout, layout_of, split_lines, stated_delimiter
from .options import FileSourceOptions
from .records import Block, blocks

_HEAD_BYTES, _MAX_HEAD_BYTES = 1 << 18, 1 << 20


class DelimitedReader:
    empty_is_null = True

    def __init__(self, stream: BinaryIO, name: str, options: FileSourceOptions, wanted: Sequence[str]) -> None:
        self._stream, self._name, self._options = stream, name, options
        self._encoding = options.encoding or "utf-8"
        self._decoder = codecs.getincrementaldecoder(self._encoding)()
        self.cut = False
        self._layout, lines = self._find_header(wanted)
        self._head = "".join(lines[self._layout.lines_above :]).encode()
        self.columns: dict[str, ColumnType | None] = dict.fromkeys(filter(None, self._layout.columns))

    def _find_header(self, wanted: Sequence[str]) -> tuple[Layout, list[str]]:
        """Reads on until a line follows the header, which shows that it is whole."""
        options, head = self._options, ""
        while True:
            more = self._read(max(_HEAD_BYTES, len(head))).decode()
            head += more
            if "\0" in head[:4]:
                raise self._undecodable(1)
            lines = split_lines(head.removeprefix("\ufeff"))
            if options.columns:
                layout = layout_of(options.columns, lines, options.delimiter, options.has_header)
            else:
                layout = find_layout(lines, options.delimiter, wanted)
            if layout and (not more or layout.lines_above < len(lines)):
                return layout, lines
            if not more and not re.search(r'[^\s,;|"]', "".join(lines[stated_delimiter(lines)[1] :])):
                return Layout(",", [], 0), lines
            if not more or len(head) > _MAX_HEAD_BYTES:
                raise SynclineError(
                    f"{self._name}:1: no row of cells is found at the start of the file. "
                    "Look there for a quote that is never closed, or set `format`."
                )

    def chunks(self, columns: Sequence[str]) -> Iterator[Chunk]:
        layout = self._layout
        for name in columns:
            if layout.columns.count(name) > 1:
                raise SynclineError(
                    f"{self._name}:{layout.lines_above}: two columns are named '{name}'. "
                    "Rename one, or name all of them with `columns` and `header: true`."
                )
        picked = [str(layout.columns.index(name)) for name in columns]
        cut = blocks(self._read, self._head, layout.lines_above + 1, layout.delimiter, self._name)
        for block, (rows, ragged) in in_order(lambda block: (block, self._parse(block, picked)), cut, 1):
            numbers = [row.number - 1 for row in ragged]
            broken = [*block.broken, *(self._ragged(row, block) for row in ragged)]
            if len(block.starts):
                self.cut = bool(ragged) and numbers[-1] == len(block.starts) - 1 and self._is_short(ragged[-1])
            self.cut |= block.open_quote
            if len(rows) or broken:
                yield Chunk(rows, self._name, np.delete(block.lines, numbers), broken)

    def _read(self, size: int) -> bytes:
        """The next part of the file as UTF-8; nothing only at its end."""
        start, data = self._stream.tell(), self._stream.read(size)
        if self._encoding == "utf-8" and not self._decoder.getstate()[0] and _is_utf8(data):
            return data
        try:
            return self._decoder.decode(data, final=not data).encode() or (self._read(size) if data else b"")
        except UnicodeError as error:
            self._stream.seek(0)
            good = self._stream.read(start + getattr(error, "start", 0))
            raise self._undecodable(good.decode(self._encoding, "replace").count("\n") + 1) from None

    def _undecodable(self, line: int) -> SynclineError:
        return SynclineError(
            f"{self._name}:{line}: this is not {self._encoding} text. Set `encoding` to the one that "
            'the file was saved in: often cp1252 for Excel\'s "CSV", or utf-16 for its "Unicode text".'
        )

    def _parse(self, block: Block, picked: list[str]) -> tuple[pa.Table, list[Any]]:
        if not len(block.starts):
            return pa.table({name: pa.array([], pa.string()) for name in picked}), []
        ragged: list[Any] = []

        def skip(row: Any) -> str:
            ragged.append(row)
            return "skip"

        rows = pyarrow.csv.read_csv(
            pa.py_buffer(block.data),
            pyarrow.csv.ReadOptions(
                column_names=[str(number) for number in range(len(self._layout.columns))],
                block_size=len(block.data) + 1,
                use_threads=False,
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self._layout.delimiter, newlines_in_values=True, invalid_row_handler=skip
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(picked, pa.string()),
                include_columns=picked,
                null_values=["", *self._options.nulls],
                strings_can_be_null=True,
                check_utf8=False,
            ),
        )
        return rows, ragged

    def _is_short(self, row: Any) -> bool:
        return row.actual_columns < row.expected_columns

    def _ragged(self, row: Any, block: Block) -> BrokenRecord:
        hint = (
            "it may be cut short"
            if self._is_short(row)
            else f"put quotes around cells that hold {self._layout.delimiter!r}"
        )
        reason = f"has {plural(row.actual_columns, 'cell')} where {row.expected_columns} are expected; {hint}"
        return BrokenRecord(int(block.lines[row.number - 1]), row.text, reason)


def _is_utf8(data: bytes) -> bool:
    """Arrow checks many times faster than Python decodes."""
    offsets = pa.py_buffer(np.array([0, len(data)], np.int64))
    try:
        pa.Array.from_buffers(pa.large_string(), 1, [None, offsets, pa.py_buffer(data)]).validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True
