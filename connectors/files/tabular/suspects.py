"""Finds in bulk the few lines of a text that may be no records. A line ends at the last byte of its line break."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ....delta.arrays import Positions, mask, pc

_CR = ord("\r")
_BEFORE_HEADER = (b"", "\ufeff".encode(), b"\f")  # where files were joined, or a page starts

Bytes = NDArray[np.uint8]


def repeats_of(headers: Sequence[bytes], data: Bytes, starts: Positions, ends: Positions) -> Positions:
    """The lines that equal one of the header's. Files that were joined, and reports with pages, repeat it."""
    repeats = [np.zeros(0, np.int64)]
    if not headers:
        return repeats[0]
    first_bytes = data.take(starts)
    for line in (before + header for header in headers for before in _BEFORE_HEADER):
        found = np.flatnonzero(first_bytes == line[0])
        found = found[ends[found] - starts[found] - (data[ends[found] - 1] == _CR) == len(line)]
        for offset, byte in enumerate(line):
            if not len(found):
                break
            found = found[data[starts[found] + offset] == byte]
        repeats.append(found)
    return np.concatenate(repeats)


def made_like(header: str, extra_bytes: int, data: Bytes, starts: Positions, ends: Positions) -> Positions:
    """The lines that could be the header in another case or order, with or without `extra_bytes` of quotes."""
    size = len(header.encode())
    is_among = np.zeros(256, bool)
    is_among[list(f"{header.lower()}{header.upper()}\"'\r".encode())] = True
    lengths = ends - starts
    found = np.flatnonzero(lengths <= size + extra_bytes + 1)
    found = found[np.isin(lengths[found], [size, size + 1, size + extra_bytes, size + extra_bytes + 1])]
    for offset in reversed(range(size)):  # keys often start with the letters of their column's name
        if not len(found):
            break
        found = found[is_among[data[starts[found] + offset]]]
    return found


def starting_in(characters: bytes, data: Bytes, starts: Positions, ends: Positions) -> Positions:
    """The lines whose first four bytes are all among these."""
    is_among = np.zeros(256, bool)
    is_among[list(characters)] = True
    # The second byte rules out most, since the first is often a quote.
    found = np.flatnonzero(is_among.take(data.take(np.minimum(starts + 1, ends))))
    for offset in (0, 2, 3):
        found = found[is_among[data[np.minimum(starts[found] + offset, ends[found])]]]
    return found


def starting_like(texts: Sequence[str], data: Bytes, starts: Positions, ends: Positions) -> Positions:
    """The lines that start with the first word of one of these texts."""
    if not texts or not len(starts):
        return np.zeros(0, np.int64)
    bounds = pa.py_buffer(np.append(starts, ends[-1] + 1))
    lines = pa.Array.from_buffers(pa.large_string(), len(starts), [None, bounds, pa.py_buffer(data)])
    words = "|".join(re.escape(re.split(r"(?<=.)\W", text)[0]) for text in texts)
    return np.flatnonzero(mask(pc.match_substring_regex(lines, rf"^\W*(?:{words})")))
