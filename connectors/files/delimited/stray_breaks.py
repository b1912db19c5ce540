"""Finds records that a line break or a quote has cut in the wrong place, though they would parse."""

import re
from collections.abc import Iterator

import numpy as np

from ....delta.arrays import Mask
from ..byte_search import Bits, Bytes, bits_of
from .layout import Layout
from .quotes import Offsets

LONGEST_RUN = 50  # lines of one record
_LF, _CR = b"\n\r"


def odd_ends(data: Bytes, ends: Offsets, newline: str) -> Mask | None:
    """Which records end in another line break than the file's own; None if none does."""
    if newline == "\r\n":
        is_odd = (data[ends - 1] != _CR) | (data[ends] != _LF)
    elif newline == "\n":
        is_odd = data[ends] == _CR
    else:
        return None
    is_odd[0] = False  # a block starts with a line feed that is not the file's
    return is_odd if is_odd.any() else None


def split_records(text: bytearray, data: Bytes, ends: Offsets, is_odd: Mask, layout: Layout) -> Iterator[range]:
    """The runs of lines that make one record, which has a bare line break in a cell without quotes."""
    lasts = np.flatnonzero(~is_odd)
    firsts = lasts[:-1] + 1
    lasts = lasts[1:]
    [bits] = bits_of(data, layout.dialect.separator.encode())
    separators = _counts(bits, ends)
    short_so_far = np.cumsum(separators < layout.width - 1)
    has_short_line = short_so_far[lasts] > short_so_far[firsts - 1]
    is_candidate = (lasts > firsts) & (lasts - firsts <= LONGEST_RUN) & has_short_line
    for first, last in zip(firsts[is_candidate].tolist(), lasts[is_candidate].tolist(), strict=True):
        pieces = [text[ends[line - 1] + 1 : ends[line]].strip() for line in range(first, last + 1)]
        joined = layout.dialect.line(layout.dialect.as_given(b" ".join(pieces).decode(errors="replace")))
        if sum(map(bool, pieces)) > 1 and len(joined.cells) == layout.width:
            yield range(first, last + 1)


def swallowing_records(
    text: bytearray, separators: Bits, breaks: Offsets, is_end: Mask, layout: Layout
) -> Iterator[int]:
    """The last offset of each record whose one quoted cell spans lines that could be records by themselves."""
    is_full = _counts(separators, breaks) == layout.width - 1
    continued = np.flatnonzero(is_full[1:] & ~is_end[:-1]) + 1
    if not len(continued):
        return
    end_lines = np.flatnonzero(is_end)
    records, full_lines = np.unique(np.searchsorted(end_lines, continued), return_counts=True)
    full_lines = full_lines[records < len(end_lines)]
    records = records[records < len(end_lines)]
    firsts = end_lines[records - 1] + 1
    lasts = end_lines[records]
    is_candidate = is_full[firsts] & (full_lines * 2 >= lasts - firsts)
    for first, last in zip(firsts[is_candidate].tolist(), lasts[is_candidate].tolist(), strict=True):
        head = text[breaks[first - 1] + 1 : breaks[first]]
        rest = text[breaks[first] + 1 : breaks[last]]
        if (head + rest).count(b'"') == 2 and _reads_like_records(head, rest, layout):
            yield int(breaks[last])


def _reads_like_records(head: bytearray, rest: bytearray, layout: Layout) -> bool:
    """Whether the lines in a quoted cell are more like records than like prose.

    Prose holds commas too. It has a space after them, and does not start as the first column's values do.
    """
    separator = layout.dialect.separator.encode()
    if separator not in b",;":
        return True
    quoted = rest.partition(b'"')[0]
    if 0 < quoted.count(separator) == quoted.count(separator + b" ") and not layout.spaced:
        return False
    if layout.width > 2:
        return True
    return _has_digit(head.partition(separator)[0]) == _has_digit(rest.partition(separator)[0])


def _has_digit(cell: bytearray) -> bool:
    return re.search(rb"\d", cell) is not None


def _counts(words: Bits, ends: Offsets) -> Offsets:
    """How many bits are set in each piece of the text. It counts 64 at a time."""
    up_to_word = np.cumsum(np.bitwise_count(words), dtype=np.int32)
    places = ends >> 6
    from_end_on = np.bitwise_count(words.take(places) >> (ends & 63).view(np.uint64))
    return np.diff(up_to_word.take(places) - from_end_on, prepend=0)
