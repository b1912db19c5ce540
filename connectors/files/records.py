"""Cuts delimited text into records, so that each has its line and a broken quote spoils only its own.

Arrow's parser gives no lines and lets some broken quoting through, so it only sees what passed here.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ...definitions.errors import SynclineError
from ..protocols import BrokenRecord

BLOCK_BYTES = 1 << 24
MAX_RECORD_BYTES = 1 << 26
_QUOTE, _LF, _CR = b'"\n\r'

Offsets = NDArray[np.int64]


@dataclass(frozen=True)
class Block:
    """Whole, well-quoted records. Where a broken or blank one stood, there are now only line feeds."""

    data: memoryview
    starts: Offsets  # of each record that is left
    lines: Offsets
    broken: list[BrokenRecord]
    open_quote: bool  # the text ends inside quotes


def blocks(read: Callable[[int], bytes], head: bytes, line: int, delimiter: str, name: str) -> Iterator[Block]:
    """`head` was read already, and starts on `line`."""
    rest, last = head, False
    while not last:
        more = read(max(BLOCK_BYTES, len(rest)))
        last = not more
        # A blank line goes first, since Arrow would drop a byte-order mark at the start of any block.
        text = bytearray().join([b"\n", rest, more or b"\n"])
        block, used, lines = _cut(text, delimiter.encode(), line - 1, last)
        rest, line = bytes(memoryview(text)[used:]), line + lines - 1
        if len(rest) > MAX_RECORD_BYTES:
            raise SynclineError(
                f"{name}:{line}: a record is longer than {MAX_RECORD_BYTES >> 20} MB. "
                "Look there for a quote that is never closed."
            )
        yield block


def _cut(text: bytearray, delimiter: bytes, line: int, last: bool) -> tuple[Block, int, int]:
    """The block, and how many bytes and lines it takes from the text."""
    data = np.frombuffer(text, np.uint8)
    breaks = _line_breaks(text, data)
    bad: list[tuple[int, bool]] = []
    is_end = _outside_quotes(text, delimiter, breaks) if b'"' in text else np.ones(len(breaks), bool)
    if is_end is None or (last and not is_end[-1]):
        quotes, bad = _scan_quotes(text, delimiter, breaks, last)
        is_end = np.searchsorted(quotes, breaks) % 2 == 0
    ends = breaks[is_end]
    end_lines = np.flatnonzero(is_end)
    starts, lines = np.append(0, ends[:-1] + 1), np.append(0, end_lines[:-1] + 1) + line
    broken, dropped = [], _blank(text, data, starts, ends, delimiter)
    for offset, unclosed in bad:
        record = int(np.searchsorted(ends, offset))
        if record < len(ends):
            dropped[record] = True
            reason = "a quote is opened and never closed" if unclosed else "text follows a closing quote"
            shown = text[starts[record] : ends[record]].decode(errors="replace").rstrip("\r")
            broken.append(BrokenRecord(int(lines[record]), shown, f'{reason}; inside quotes, write " as ""'))
    for start, end in zip(starts[dropped].tolist(), ends[dropped].tolist(), strict=True):
        data[start:end] = _LF
    used = int(ends[-1]) + 1
    block = Block(memoryview(text)[:used], starts[~dropped], lines[~dropped], broken, any(u for _, u in bad))
    return block, used, int(end_lines[-1]) + 1


def _line_breaks(text: bytearray, data: NDArray[np.uint8]) -> Offsets:
    """The last byte of each LF, CRLF or lone CR. A CR at the very end may be half of a CRLF."""
    breaks = np.flatnonzero(data == _LF)
    if b"\r" not in text:
        return breaks
    returns = np.flatnonzero(data[:-1] == _CR)
    lone = returns[data[returns + 1] != _LF]
    return np.sort(np.append(breaks, lone)) if len(lone) else breaks


def _outside_quotes(text: bytearray, delimiter: bytes, breaks: Offsets) -> NDArray[np.bool_] | None:
    """Which breaks end a record; None unless every quote opens a cell, closes one, or is one of a pair.

    It works on one bit for each byte, 64 at a time.
    """
    data, one, top = np.frombuffer(text, np.uint8), np.uint64(1), np.uint64(63)

    def bits_of(byte: int) -> NDArray[np.uint64]:
        packed = np.zeros((len(data) // 64 + 1) * 8, np.uint8)
        if byte in text:
            packed[: (len(data) + 7) // 8] = np.packbits(data == byte, bitorder="little")
        return packed.view("<u8")

    quotes = bits_of(_QUOTE)
    edges = quotes | bits_of(delimiter[0]) | bits_of(_LF) | bits_of(_CR)
    edges[len(data) // 64] |= one << np.uint64(len(data) % 64)  # what follows the text is not known yet
    inside = quotes.copy()  # becomes the parity of the quotes up to each byte
    for shift in (1, 2, 4, 8, 16, 32):
        inside ^= inside << np.uint64(shift)
    inside[1:] ^= -np.bitwise_xor.accumulate(inside >> top)[:-1]
    after_edge = edges << one | np.roll(edges, 1) >> top
    before_edge = edges >> one | np.roll(edges, -1) << top
    if (quotes & (inside & ~after_edge | ~inside & ~before_edge)).any():
        return None
    return inside[breaks >> 6] >> (breaks & 63).astype(np.uint64) & one == 0


def _scan_quotes(
    text: bytearray, delimiter: bytes, breaks: Offsets, last: bool
) -> tuple[Offsets, list[tuple[int, bool]]]:
    """The quotes that open and close cells, and those that are broken. A quote inside a bare cell is text."""
    edge = b"\r\n" + re.escape(delimiter)
    cells = re.compile(rb'"(?<![^%b]")[^"]*+(?:""[^"]*+)*+(?:("(?![^%b]))|(")|\Z)' % (edge, edge))
    quotes: list[int] = []
    bad: list[tuple[int, bool]] = []
    resume: int | None = 0
    while resume is not None:
        matches, resume = cells.finditer(text, resume), None
        for found in matches:
            start, end = found.span()
            if found.lastindex == 1:
                quotes += (start, end - 1)
                continue
            next_break = int(np.searchsorted(breaks, start))
            if next_break == len(breaks) or (not found.lastindex and not last):
                quotes.append(start)  # the rest of it is in the next block
                break
            # Whatever quote seemed to close it belongs to a later record, which gets its own chance.
            resume = int(breaks[next_break])
            bad.append((start, end > resume and not found.lastindex))
            break
    return np.array(quotes, np.int64), bad


def _blank(
    text: bytearray, data: NDArray[np.uint8], starts: Offsets, ends: Offsets, delimiter: bytes
) -> NDArray[np.bool_]:
    """Records with nothing in any cell, as spreadsheets leave between and below their rows."""
    filler = b' \t\r\n"\x1a' + delimiter
    is_filler = np.zeros(256, bool)
    is_filler[list(filler)] = True
    blank = np.zeros(len(starts), bool)
    suspects = np.arange(len(starts))
    for offset in (1, 0, 2, 3):  # the first byte is often a quote
        suspects = suspects[is_filler[data[np.minimum(starts[suspects] + offset, ends[suspects])]]]
    spaces = b" \t\x1a".replace(delimiter, b"")  # older systems end a file with Ctrl-Z
    nothing = re.compile(rb'(?:(?:"[ \t]*"|[%b]*+)(?:%b|\r?\Z))*+' % (spaces, re.escape(delimiter)))
    for record in suspects.tolist():
        blank[record] = bool(nothing.fullmatch(text, starts[record], ends[record]))
    return blank
