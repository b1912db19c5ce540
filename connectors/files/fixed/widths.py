"""Cuts fixed-width lines into cells, at positions that count characters or bytes."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from ....definitions.errors import SynclineError
from ....delta.arrays import Mask, Positions, mask, numbers, pc
from ..options import FileSourceOptions

_SAMPLE_LINES = 200

Span = tuple[int, int]


class Widths:
    """The columns of one file, in the unit that its job names."""

    def __init__(self, options: FileSourceOptions, encoding: str, file: str) -> None:
        self._encoding = encoding
        self._file = file
        self._in_bytes = options.width_unit == "bytes"
        is_wide = encoding.startswith(("utf-16", "utf-32"))
        if self._in_bytes and is_wide:
            raise SynclineError(f"{file} is {encoding} text, whose widths count characters. Remove `width_unit`.")
        self._is_unsure = options.width_unit is None and not is_wide
        self.total = max(end for _, end in options.spans)
        self.unit = "byte" if self._in_bytes else "character"

    def lengths(self, text: pa.Array) -> Positions:
        """Of each line, without its line break."""
        bare = pc.ascii_rtrim(text, "\r\n")
        if not self._in_bytes:
            return numbers(pc.utf8_length(bare))
        if self._encoding == "utf-8":
            return numbers(pc.binary_length(bare))
        return np.array([len(line.encode(self._encoding)) for line in bare.to_pylist()], np.int64)

    def cut(
        self, text: pa.Array, lines: Positions, lengths: Positions, spans: Sequence[Span]
    ) -> tuple[list[pa.Array], Mask]:
        """The cells of each span, and the lines in which a span ends inside a character."""
        torn = np.zeros(len(text), bool)
        is_ascii = mask(pc.string_is_ascii(text))
        if is_ascii.all():  # counting characters takes a walk from the start of each line; counting bytes does not
            return [_bytes_of(text, *span) for span in spans], torn
        if not self._in_bytes:
            if self._is_unsure:
                self._refuse_widths_in_bytes(text, lines, lengths, is_ascii, spans)
            return [pc.utf8_slice_codeunits(text, *span) for span in spans], torn
        if self._encoding != "utf-8":
            rows = [self._cells_by_bytes(line, spans) for line in text.to_pylist()]
            cells = [pa.array([row and row[place] for row in rows], pa.string()) for place in range(len(spans))]
            return cells, np.array([row is None for row in rows], bool)
        for edge in {edge for span in spans for edge in span}:
            byte = pc.binary_slice(text.view(pa.binary()), edge, edge + 1)
            torn |= mask(pc.and_(pc.greater_equal(byte, b"\x80"), pc.less(byte, b"\xc0")))
        return [_bytes_of(text, *span) for span in spans], torn

    def _cells_by_bytes(self, line: str, spans: Sequence[Span]) -> list[str] | None:
        data = line.encode(self._encoding)
        try:
            return [data[start:end].decode(self._encoding) for start, end in spans]
        except UnicodeDecodeError:
            return None

    def _refuse_widths_in_bytes(
        self, text: pa.Array, lines: Positions, lengths: Positions, is_ascii: Mask, spans: Sequence[Span]
    ) -> None:
        """Fails where the lines are even in bytes but not in characters, and that makes a difference to a cell."""
        places = np.flatnonzero(~is_ascii)[:_SAMPLE_LINES]
        samples = [line.rstrip("\r\n") for line in text.take(places).to_pylist()]
        sizes = {len(line.encode(self._encoding)) for line in samples}
        if len(sizes) > 1:
            return
        size = sizes.pop()
        if is_ascii.any():
            is_even = size == lengths[is_ascii].max() and np.mean(lengths[is_ascii] == size) > 0.5
        else:
            is_even = size == self.total or lengths.min() < lengths.max()
        for place, line in zip(places, samples, strict=True) if is_even else ():
            by_bytes = self._cells_by_bytes(line, spans)
            if by_bytes and [cell.strip() for cell in by_bytes] != [line[start:end].strip() for start, end in spans]:
                raise SynclineError(
                    f"{self._file}:{lines[place]}: the lines have {size} bytes each, but this one has {len(line)} "
                    "characters. Set `width_unit: bytes` if the widths count bytes, or `width_unit: characters`."
                )


def _bytes_of(text: pa.Array, start: int, end: int) -> pa.Array:
    return pc.binary_slice(text.view(pa.binary()), start, end).view(pa.string())
