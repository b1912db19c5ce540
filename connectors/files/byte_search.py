"""Finds bytes in a block of text with NumPy, which lets other threads run meanwhile."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from ...delta.arrays import Positions

CACHED_BYTES = 1 << 20  # compared at a time: more leave the cache, and fewer wait more often for the interpreter

Bytes = NDArray[np.uint8]
Bits = NDArray[np.uint64]  # one for each byte of a text, and room for at least one more

_LF, _CR = b"\n\r"


def cached_slices(data: Bytes, overlap: int = 0) -> Iterator[tuple[int, Bytes]]:
    """Slices that fit the processor's cache, each after its offset. Each runs `overlap` bytes into the next."""
    for start in range(0, len(data) - overlap, CACHED_BYTES):
        yield start, data[start : start + CACHED_BYTES + overlap]


def bits_of(data: Bytes, *sets: bytes) -> list[Bits]:
    """For each set of bytes, the bits that say where the data has one of them."""
    packed = np.zeros((len(sets), (len(data) // 64 + 1) * 8), np.uint8)
    for start, part in cached_slices(data):
        for row, (first, *others) in zip(packed, sets, strict=True):
            is_member = part == first
            for byte in others:
                is_member |= part == byte
            bits = np.packbits(is_member, bitorder="little")
            row[start // 8 : start // 8 + len(bits)] = bits
    return list(packed.view("<u8"))


def line_breaks(text: bytes | bytearray) -> Positions:
    """The last byte of each LF, CRLF or lone CR. A CR at the very end may be half of a CRLF."""
    data = np.frombuffer(text, np.uint8)
    breaks = _offsets_of(_LF, data)
    if b"\r" not in text:
        return breaks
    all_returns = sum(np.count_nonzero(part == _CR) for _, part in cached_slices(data))
    if np.count_nonzero(data.take(breaks[breaks > 0] - 1) == _CR) == all_returns:
        return breaks  # every CR is part of a CRLF
    returns = _offsets_of(_CR, data[:-1])
    lone = returns[data[returns + 1] != _LF]
    if not len(lone):
        return breaks
    return np.sort(np.append(breaks, lone))


def _offsets_of(byte: int, data: Bytes) -> Positions:
    found = [np.flatnonzero(part == byte) + start for start, part in cached_slices(data)]
    return np.concatenate([np.zeros(0, np.int64), *found])
