"""Reads a CSV file as text. Typing comes later, from the target."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.csv

from ...definitions.column_types import ColumnType
from ...definitions.errors import SynclineError, plural
from ...delta.arrays import keep_where, pc, present
from ...delta.threads import in_order
from ..protocols import BrokenRecord, Chunk
from .header import (
    SEARCHED_RECORDS,
    Layout,
    find_layout,
    layout_of,
    one_character,
    position_of,
    split_lines,
    stated_delimiter,
    with_habits,
)
from .options import FileSourceOptions
from .readers import Record
from .records import Block, blocks
from .text import TextStream

_HEAD_BYTES, _MAX_HEAD_BYTES = 1 << 18, 1 << 20


class DelimitedReader:
    empty_is_null = True

    def __init__(self, stream: BinaryIO, name: str, options: FileSourceOptions, wanted: Sequence[str]) -> None:
        self._text, self._name, self._options = TextStream(stream, name, options.encoding), name, options
        self.cut = False
        self._layout, lines = self._find_header(wanted)
        self._single = one_character(self._layout.delimiter)
        self._above = lines[: self._layout.lines_above]
        self._head = "".join(lines[self._layout.lines_above :]).encode()
        self.columns: dict[str, ColumnType | None] = dict.fromkeys(filter(None, self._layout.columns))

    def _find_header(self, wanted: Sequence[str]) -> tuple[Layout, list[str]]:
        """Reads on until enough lines follow the header to show that it is whole, and how rows are written."""
        options, head = self._options, ""
        while True:
            more = self._text.read(max(_HEAD_BYTES, len(head))).decode()
            head += more
            if "\0" in head[:4]:
                raise self._text.undecodable(1)
            lines = split_lines(head.removeprefix("\ufeff"))
            if options.columns:
                layout = layout_of(options.columns, lines, options.delimiter, options.has_header)
            else:
                layout = find_layout(lines, options.delimiter, wanted)
            enough = SEARCHED_RECORDS if len(head) <= _MAX_HEAD_BYTES else 0
            if layout and (not more or layout.lines_above + enough < len(lines)):
                whole = lines[: layout.lines_above + SEARCHED_RECORDS]
                return with_habits(layout, whole, options.has_header), lines
            if not more and not re.search(r'[^\s,;|"]', "".join(lines[stated_delimiter(lines)[1] :])):
                return Layout(",", [], 0), lines
            if not more or len(head) > _MAX_HEAD_BYTES:
                raise SynclineError(
                    f"{self._name}:1: no row of cells is found at the start of the file. "
                    "Look there for a quote that is never closed, or set `format`."
                )

    def chunks(self, columns: Sequence[str]) -> Iterator[Chunk]:
        layout = self._layout
        picked = [str(position_of(name, layout.columns, f"{self._name}:{layout.lines_above}")) for name in columns]
        surplus = [str(len(layout.columns) + number) for number in range(layout.surplus)]
        parsed = in_order(lambda block: (block, self._parse(block, picked + surplus)), self._blocks(), 1)
        for block, (rows, ragged) in parsed:
            numbers = [row.number - 1 for row in ragged]
            broken = [*block.broken, *(self._ragged(row, block) for row in ragged)]
            if len(block.starts):
                self.cut = bool(ragged) and numbers[-1] == len(block.starts) - 1 and self._is_short(ragged[-1])
            self.cut |= block.open_quote
            lines = np.delete(block.lines, numbers)
            if surplus:
                overfull = np.any([present(rows[name]) for name in surplus], axis=0)
                reason = f"has more cells than the header; put quotes around cells that hold {layout.delimiter!r}"
                broken += [BrokenRecord(*one, reason) for one in self._texts(block, lines[overfull])]
                rows, lines = keep_where(rows.drop_columns(surplus), ~overfull), lines[~overfull]
            if self._single != layout.delimiter:
                cells = [pc.replace_substring(column, self._single, layout.delimiter) for column in rows.columns]
                rows = pa.table(cells, names=rows.schema.names)
                broken = [replace(one, text=self._as_given(one.text)) for one in broken]
            if len(rows) or broken:
                yield Chunk(rows, self._name, lines, broken)

    def extract(self, records: Sequence[Record]) -> bytes:
        wanted, found = {record.line for record in records}, list[tuple[int, str]]()
        for block in self._blocks():
            found += self._texts(block, list(wanted))
            found += [(record.line, record.text) for record in block.broken if record.line in wanted]
        above = "".join(self._above)
        end = "\r\n" if above.endswith("\r\n") else "\n"
        if self._options.has_header and self._layout.surplus:  # so that even one row is read as it was
            above = above.rstrip("\r\n") + self._layout.delimiter * self._layout.surplus + end
        return self._text.encoded((above + "".join(self._as_given(text) + end for _, text in sorted(found))).encode())

    def _blocks(self) -> Iterator[Block]:
        header = self._above[-1].rstrip("\r\n") if self._options.has_header and self._above else ""
        is_whole = header.count('"') % 2 == 0
        return blocks(self._text.read, self._head, self._layout, header.encode() * is_whole, self._name)

    def _texts(self, block: Block, lines: Any) -> Iterator[tuple[int, str]]:
        for record in np.flatnonzero(np.isin(block.lines, lines)):
            text = bytes(block.data[block.starts[record] : block.ends[record]])
            yield int(block.lines[record]), text.decode().rstrip("\r")

    def _as_given(self, text: str) -> str:
        return text.replace(self._single, self._layout.delimiter)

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
                column_names=[str(number) for number in range(len(self._layout.columns) + self._layout.surplus)],
                block_size=len(block.data) + 1,
                use_threads=False,
            ),
            pyarrow.csv.ParseOptions(delimiter=self._single, newlines_in_values=True, invalid_row_handler=skip),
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
