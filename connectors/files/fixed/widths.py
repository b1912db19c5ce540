"""Cuts fixed-width lines into cells, at positions that count characters or bytes."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from ....definitions.errors import SynclineError
from ....delta.arrays import Mask, Positions, mask, numbers, pc
from ..options import FileSourceOptions
from ..spelling.buffers import buffers
from .alignment import Alignment, Span

_SAMPLE_LINES = 50


class Widths:
    """The columns of one file, in the unit that its job names."""

    def __init__(self, options: FileSourceOptions, encoding: str, file: str) -> None:
        self._encoding = encoding
        self._file = file
        self._all_spans = options.spans
        self._in_bytes = options.width_unit == "bytes"
        is_wide = encoding.startswith(("utf-16", "utf-32"))
        if self._in_bytes and is_wide:
            raise SynclineError(f"{file} is {encoding} text, whose widths count characters. Remove `width_unit`.")
        self._is_unit_known = options.width_unit is not None or is_wide
        self._ascii_samples: list[str] = []
        self.total = max(end for _, end in options.spans)
        self.unit = "byte" if self._in_bytes else "character"

    def lengths(self, texts: pa.Array) -> Positions:
        """The length of each line, without its line break."""
        bare = pc.ascii_rtrim(texts, "\r\n")
        if not self._in_bytes:
            return numbers(pc.utf8_length(bare))
        if self._encoding == "utf-8":
            return numbers(pc.binary_length(bare))
        return np.array([len(line.encode(self._encoding)) for line in bare.to_pylist()], np.int64)

    def check_unit(self, texts: pa.Array, lines: Positions, lengths: Positions, spans: Sequence[Span]) -> None:
        """Fails if counting bytes would change a cell, unless the file shows that its widths count characters."""
        if self._is_unit_known:
            return
        is_ascii = mask(pc.string_is_ascii(texts))
        if not self._ascii_samples:
            self._ascii_samples = _samples(texts, np.flatnonzero(is_ascii))
        if not is_ascii.all():
            self._check_other_lines(texts, lines, lengths, is_ascii, spans)

    def cut(self, texts: pa.Array, spans: Sequence[Span]) -> tuple[list[pa.Array], Mask]:
        """The cells of each span, and which lines are torn: in them, a span ends inside a character."""
        none_torn = np.zeros(len(texts), bool)
        if are_ascii(texts):  # counting characters takes a walk from the start of each line; counting bytes does not
            return [_bytes_of(texts, span) for span in spans], none_torn
        if self._in_bytes:
            return self._cut_bytes(texts, spans)
        return _cut_characters(texts, spans), none_torn

    def _cut_bytes(self, texts: pa.Array, spans: Sequence[Span]) -> tuple[list[pa.Array], Mask]:
        if self._encoding != "utf-8":
            return self._cut_encoded(texts, spans)
        is_torn = np.zeros(len(texts), bool)
        for edge in set().union(*spans):
            byte = pc.binary_slice(texts.view(pa.binary()), edge, edge + 1)
            is_torn |= mask(pc.and_(pc.greater_equal(byte, b"\x80"), pc.less(byte, b"\xc0")))
        return [_bytes_of(texts, span) for span in spans], is_torn

    def _cut_encoded(self, texts: pa.Array, spans: Sequence[Span]) -> tuple[list[pa.Array], Mask]:
        """Counts the bytes that the lines have in the file's own encoding."""
        is_torn = np.zeros(len(texts), bool)
        rows = []
        for position, line in enumerate(texts.to_pylist()):
            data = line.encode(self._encoding)
            try:
                rows.append([data[start:end].decode(self._encoding) for start, end in spans])
            except UnicodeDecodeError:
                rows.append([""] * len(spans))
                is_torn[position] = True
        return [pa.array(column, pa.string()) for column in zip(*rows, strict=True)], is_torn

    def _check_other_lines(
        self, texts: pa.Array, lines: Positions, lengths: Positions, is_ascii: Mask, spans: Sequence[Span]
    ) -> None:
        """Checks the unit by the lines that are not ASCII."""
        positions = np.flatnonzero(~is_ascii)
        samples = _samples(texts, positions)
        is_single_byte = all(len(line.encode(self._encoding)) == len(line) for line in samples)
        if is_single_byte:  # a code page such as cp1252, in which both units are the same
            return
        alignment = Alignment(self._all_spans, self._ascii_samples, self._encoding)
        is_even_in_bytes = self._is_even_in_bytes(samples, lengths, is_ascii)
        if not is_even_in_bytes and alignment.fits_characters_better(samples):
            self._is_unit_known = True
            return
        changed = positions[self._changed_by_unit(texts.take(positions), spans)]
        if not len(changed):
            return
        if not is_even_in_bytes and alignment.fits_characters_better([*samples, *_samples(texts, changed)]):
            self._is_unit_known = True
            return
        line = texts[int(changed[0])].as_py().rstrip("\r\n")
        raise SynclineError(
            f"{self._file}:{lines[changed[0]]}: this line has {len(line)} characters in "
            f"{len(line.encode(self._encoding))} bytes, and its cells depend on which of them the widths count. "
            "Set `width_unit: bytes` or `width_unit: characters`."
        )

    def _is_even_in_bytes(self, samples: list[str], lengths: Positions, is_ascii: Mask) -> bool:
        """Whether the lines are equally long in bytes, as they are when they are padded to a number of bytes."""
        sizes = {len(line.encode(self._encoding)) for line in samples}
        if len(sizes) > 1:
            return False
        size = sizes.pop()
        if not is_ascii.any():
            return size == self.total or bool(lengths.min() < lengths.max())
        ascii_lengths = lengths[is_ascii]
        return bool(size == ascii_lengths.max() and np.mean(ascii_lengths == size) > 0.5)

    def _changed_by_unit(self, texts: pa.Array, spans: Sequence[Span]) -> Mask:
        """Which lines have other values if bytes are counted. A torn line cannot have been written that way."""
        by_bytes, is_torn = self._cut_bytes(texts, spans)
        whole = pa.array(~is_torn)
        differs = np.zeros(np.count_nonzero(~is_torn), bool)
        for counted, usual in zip(by_bytes, _cut_characters(texts, spans), strict=True):
            trimmed = pc.utf8_trim_whitespace(counted.filter(whole))
            differs |= mask(pc.not_equal(trimmed, pc.utf8_trim_whitespace(usual.filter(whole))))
        is_changed = np.zeros(len(texts), bool)
        is_changed[~is_torn] = differs
        return is_changed


def are_ascii(texts: pa.Array) -> bool:
    """Whether all these texts are ASCII."""
    _, data = buffers(texts)
    return bool(data.max(initial=0) < 0x80)


def _samples(texts: pa.Array, positions: Positions) -> list[str]:
    """Some of the lines at these positions, evenly spread, without their line breaks."""
    step = len(positions) // _SAMPLE_LINES + 1
    return [line.rstrip("\r\n") for line in texts.take(positions[::step]).to_pylist()]


def _cut_characters(texts: pa.Array, spans: Sequence[Span]) -> list[pa.Array]:
    return [pc.utf8_slice_codeunits(texts, start, end) for start, end in spans]


def _bytes_of(texts: pa.Array, span: Span) -> pa.Array:
    return pc.binary_slice(texts.view(pa.binary()), *span).view(pa.string())
