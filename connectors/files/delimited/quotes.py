"""Finds the quotes that open and close the cells of delimited text."""

import re
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from ..byte_search import Bits, bits_of

_SPACE = ord(" ")

Offsets = NDArray[np.int64]


@dataclass
class Quotes:
    """The offsets of the quotes in a text."""

    sound: list[int] = field(default_factory=list)  # those that open and close a cell
    bad: list[tuple[int, bool]] = field(default_factory=list)  # each with whether it is never closed
    padding: list[int] = field(default_factory=list)  # spaces between a quoted cell and its separators
    loose: list[int] = field(default_factory=list)  # taken as text, but other lines below would have closed them


def quoted_bits(text: bytes | bytearray, separator: bytes, quote: bytes) -> Bits | None:
    """Which bytes are inside quotes; None unless every quote opens a cell, closes one, or is one of a pair.

    The text starts with a line break. It works on one bit for each byte, 64 at a time.
    """
    data = np.frombuffer(text, np.uint8)
    one = np.uint64(1)
    top = np.uint64(63)

    breaks = b"\n\r" if b"\r" in text else b"\n"
    quotes, edges = bits_of(data, quote, separator + breaks)
    edges |= quotes
    edges[len(data) // 64] |= one << np.uint64(len(data) % 64)  # what follows the text is not known yet
    inside = quotes.copy()  # becomes the parity of the quotes up to each byte
    # The steps write into these arrays, since fresh ones would not be in the processor's cache.
    shifted = np.empty_like(inside)
    for shift in (1, 2, 4, 8, 16, 32):
        inside ^= np.left_shift(inside, np.uint64(shift), out=shifted)
    inside[1:] ^= -np.bitwise_xor.accumulate(inside >> top)[:-1]
    opening = quotes & inside
    closing = np.bitwise_xor(quotes, opening, out=quotes)
    # An edge must stand before each opening quote, and after each closing one.
    neighbours = np.right_shift(opening, one, out=shifted)
    neighbours[:-1] |= opening[1:] << top
    neighbours[1:] |= closing[:-1] >> top
    neighbours |= np.left_shift(closing, one, out=closing)
    neighbours &= np.invert(edges, out=edges)
    if neighbours.any():
        return None
    return inside


def are_clear(bits: Bits, offsets: Offsets) -> NDArray[np.bool_]:
    """For each offset, whether its bit is not set."""
    return bits.take(offsets >> 6) >> (offsets & 63).view(np.uint64) & np.uint64(1) == 0


def scan_quotes(
    text: bytearray, delimiter: bytes, quote: bytes, breaks: Offsets, is_last: bool, spaced: bool
) -> Quotes:
    """The quotes of a text in which some are broken or padded. This is much slower than `quoted_bits`.

    A quote inside a bare cell is text. So is a broken one after a space, unless the file is `spaced` and that
    space belongs to the separator.
    """
    edges = b"\r\n" + delimiter
    edge = re.escape(edges)
    spaces = b" *+"
    if delimiter == b" ":
        spaces = b""
    # Group 1 is a closing quote at the end of its cell, and group 2 one that text follows.
    pattern = rb'"(?<![^%b ]")[^"]*+(?:""[^"]*+)*+(?:("%b(?![^%b]))|(")|\Z)' % (edge, spaces, edge)
    cells = re.compile(pattern.replace(b'"', re.escape(quote)))
    quotes = Quotes()
    resume: int | None = 0
    while resume is not None:
        matches = cells.finditer(text, resume)
        resume = None
        for found in matches:
            start, end = found.span()
            cell = start
            while spaces and text[cell - 1] == _SPACE:
                cell -= 1
            opens_cell = text[cell - 1] in edges
            closes_cell = found.lastindex == 1
            is_unclosed = found.lastindex is None
            if opens_cell and closes_cell:
                closing = found.start(1)
                quotes.sound += (start, closing)
                if cell < start or closing + 1 < end:
                    quotes.padding += (*range(cell, start), *range(closing + 1, end))
                continue
            next_break = int(np.searchsorted(breaks, start))
            if opens_cell and (next_break == len(breaks) or (is_unclosed and not is_last)):
                quotes.sound.append(start)  # the rest of it is in the next block
            elif cell < start and not (opens_cell and spaced):
                resume = start + 1
                if opens_cell:
                    quotes.loose.append(start)
            else:
                # Whatever quote seemed to close it belongs to a later record, which gets its own chance.
                resume = int(breaks[next_break])
                quotes.bad.append((start, end > resume and is_unclosed))
            break
    return quotes
