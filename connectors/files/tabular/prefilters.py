"""Finds in bulk the few lines of a text that may be no records, so that only those are looked at in Python."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ....delta.arrays import Mask, Positions, mask, pc
from ..byte_search import Bytes
from .total_labels import label_offsets

_CR = ord("\r")
_BEFORE_HEADER = (b"", "\ufeff".encode(), b"\f")  # where files were joined, or a page starts


@dataclass(frozen=True)
class TextLines:
    """Consecutive lines of UTF-8 text. Each prefilter returns the positions of the lines that it picks."""

    data: Bytes
    starts: Positions
    ends: Positions  # the last byte of each line's break
    is_known: Mask | None = None  # by its fingerprint

    def texts(self) -> pa.Array:
        """All the lines with their breaks, without a copy of the text."""
        if not len(self.starts):
            return pa.array([], pa.large_string())
        bounds = pa.py_buffer(np.append(self.starts, self.ends[-1] + 1))
        return pa.Array.from_buffers(pa.large_string(), len(self.starts), [None, bounds, pa.py_buffer(self.data)])

    def texts_at(self, positions: Positions) -> pa.Array:
        return self.texts().take(positions)

    def text_of(self, wanted: Mask) -> bytes:
        """These lines as one text, after a blank line."""
        _, offsets, data = self.texts().filter(pa.array(wanted)).buffers()
        size = np.frombuffer(offsets, np.int64)[np.count_nonzero(wanted)]
        return b"".join([b"\n", data[:size]])

    def equal_to(self, headers: Sequence[bytes]) -> Positions:
        """The lines that equal one of the header's. Files that were joined, and reports with pages, repeat it."""
        found = [np.zeros(0, np.int64)]
        if not headers:
            return found[0]
        lengths = self.ends - self.starts  # with the CR of a CRLF
        for header in headers:
            for before in _BEFORE_HEADER:
                text = before + header
                as_long = np.flatnonzero((lengths == len(text)) | (lengths == len(text) + 1))
                found.append(self._equal_among(as_long, text))
        return np.concatenate(found)

    def made_like(self, header: str, quote_bytes: int) -> Positions:
        """The lines that could be the header in another case or order, with or without so many bytes of quotes."""
        size = len(header.encode())
        is_allowed = _byte_set(f"{header.lower()}{header.upper()}\"'\r".encode())
        lengths = self.ends - self.starts
        found = np.flatnonzero(lengths <= size + quote_bytes + 1)
        found = found[np.isin(lengths[found], [size, size + 1, size + quote_bytes, size + quote_bytes + 1])]
        for offset in reversed(range(size)):  # keys often start with the letters of their column's name
            if not len(found):
                break
            found = found[is_allowed[self.data[self.starts[found] + offset]]]
        return found

    def starting_in(self, characters: bytes) -> Positions:
        """The lines whose first four bytes are all among these."""
        is_allowed = _byte_set(characters)
        # The second byte rules out most, since the first is often a quote.
        found = np.flatnonzero(is_allowed.take(self.data.take(np.minimum(self.starts + 1, self.ends))))
        for offset in (0, 2, 3):
            found = found[is_allowed[self.data[np.minimum(self.starts[found] + offset, self.ends[found])]]]
        return found

    def starting_like(self, texts: Sequence[str]) -> Positions:
        """The lines that start with the first word of one of these texts."""
        if not texts or not len(self.starts):
            return np.zeros(0, np.int64)
        words = "|".join(re.escape(re.split(r"(?<=.)\W", text)[0]) for text in texts)
        return np.flatnonzero(mask(pc.match_substring_regex(self.texts(), rf"^\W*(?:{words})")))

    def ending_in_empty_cells(self, count: int, separator: bytes, quote: bytes, newline: str) -> Positions:
        """The delimited lines that could end in so many empty cells, with or without quotes."""
        is_allowed = _byte_set(separator + quote)
        last_bytes = self.data.take(self.ends - len(newline), mode="clip")
        found = np.flatnonzero(is_allowed.take(last_bytes))
        for distance in range(1, max(count, 2)):
            if not len(found):
                break
            is_kept = is_allowed[self.data.take(self.ends[found] - len(newline) - distance, mode="clip")]
            if distance == count:  # one empty cell is a separator, or two quotes
                is_kept |= last_bytes[found] == separator[0]
            found = found[is_kept]
        return found

    def blank_at(self, offsets: Sequence[int]) -> Positions:
        """The lines that have a space at each of these offsets, or end before it."""
        found = np.arange(len(self.starts))
        for offset in offsets:
            found = found[self.data.take(np.minimum(self.starts[found] + offset, self.ends[found])) <= ord(" ")]
        return found

    @cached_property
    def mentioning_totals(self) -> Positions:
        """The lines with a word that ends as a label of totals does. Known records have no label."""
        if self.is_known is None or not self.is_known.any():
            found = np.unique(np.searchsorted(self.ends, label_offsets(self.data)))
            return found[found < len(self.ends)]
        unknown = np.flatnonzero(~self.is_known)
        ends = np.cumsum(self.ends[unknown] - self.starts[unknown] + 1)
        offsets = label_offsets(np.frombuffer(self.text_of(~self.is_known), np.uint8))
        return unknown[np.unique(np.searchsorted(ends, offsets))]

    def _equal_among(self, found: Positions, text: bytes) -> Positions:
        ends = self.ends[found]
        lengths = ends - self.starts[found] - (self.data[ends - 1] == _CR)
        found = found[lengths == len(text)]
        for offset, byte in enumerate(text):
            if not len(found):
                break
            found = found[self.data[self.starts[found] + offset] == byte]
        return found


def _byte_set(members: bytes) -> NDArray[np.bool_]:
    """A table that says for each byte whether it is one of these."""
    table = np.zeros(256, bool)
    table[list(members)] = True
    return table
