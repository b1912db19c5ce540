"""Finds every path that the records of a piece of XML have, without a Python step for each element."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ....delta.arrays import Positions
from .parsing import attribute_names
from .tags import Tags

_Keys = NDArray[np.uint64]
_LONGEST_NAME = 1024  # bytes that are compared, with the spaces before it
_ODD = np.uint64(0x9E3779B97F4A7C15)
_LOW_BYTES = np.array([(1 << 8 * count) - 1 for count in range(9)], np.uint64)


def first_leaves(tags: Tags, records: Positions, last: int) -> dict[str, int]:
    """The path of each value in these records, and the first element that has it. `last` is their last tag."""
    elements = np.flatnonzero(tags.opens[records[0] : last + 1]) + records[0]
    depths = tags.depths.take(elements)
    names = _hashed_tags(tags.data, tags.starts.take(elements) + 1, tags.ends.take(elements) - 1)
    firsts = np.searchsorted(elements, records)

    # As programs write them, most records are laid out as the one before, and say nothing new.
    size = len(elements) // len(records)
    if size * len(records) == len(elements) and (np.diff(firsts) == size).all():
        is_new = (names[size:] != names[:-size]) | (depths[size:] != depths[:-size])
        if not is_new.any():
            depths = depths[:size]
            names = names[:size]
            firsts = firsts[:1]

    keys, parents = _keys_by_path(names, depths, firsts)
    is_leaf = np.append(depths[1:] <= depths[:-1], True)
    leaves: dict[str, int] = {}
    for place in _firsts(keys * np.uint64(2) + is_leaf).tolist():
        if not keys[place]:
            continue
        steps = []
        at = place
        while parents[at] >= 0:
            steps.insert(0, tags.name(elements[at]))
            at = parents[at]
        element = int(elements[place])
        if steps and is_leaf[place]:
            leaves.setdefault("/".join(steps), element)
        for name in attribute_names(tags.text(element, element)):
            leaves.setdefault("/".join([*steps, f"@{name}"]), element)
    return leaves


def _keys_by_path(names: _Keys, depths: Positions, records: Positions) -> tuple[_Keys, Positions]:
    """For each element a hash of the tags from its record down to it, or 0 outside the records; and its parent."""
    keys = np.zeros(len(names), np.uint64)
    keys[records] = names[records] | np.uint64(1)
    parents = np.full(len(names), -1)
    for depth in range(int(depths[records].min()) + 1, int(depths.max()) + 1):
        above = np.flatnonzero(depths == depth - 1)
        own = np.flatnonzero(depths == depth)
        found = np.repeat(np.append(-1, above), np.diff(np.searchsorted(own, above), prepend=0, append=len(own)))
        is_inside = (found >= 0) & (keys.take(found) > 0)
        if not is_inside.all():
            own = own[is_inside]
            found = found[is_inside]
        parents[own] = found
        keys[own] = _mixed(keys.take(found) * _ODD + names.take(own)) | np.uint64(1)
    return keys, parents


def _hashed_tags(data: bytes, starts: Positions, ends: Positions) -> _Keys:
    """A hash of what stands inside each of these start tags, without the values of its attributes."""
    words = np.ndarray(len(data) + 1, "<u8", data + bytes(8), strides=(1,))  # the eight bytes from each place
    first = int(starts[0])
    marks = [mark for mark in b"\"'" if data.find(mark, first, ends[-1]) >= 0]
    if not marks:
        return _hashed(words, starts, ends)
    octets = np.frombuffer(data, np.uint8, ends[-1])
    is_quote = octets == marks[0]
    for mark in marks[1:]:
        is_quote |= octets == mark
    quotes = np.flatnonzero(is_quote)
    # A name stands before an opening quote. A quote inside a value may look like one, which only adds to the hash.
    before = octets.take(quotes - 1)
    opening = np.flatnonzero((before == ord("=")) | (before <= ord(" ")))
    # Without the quote and the space before it and the = after it, most names fit into one word.
    name_ends = quotes.take(opening) - 1
    name_starts = np.minimum(np.append(0, quotes).take(opening) + 2, name_ends)
    low = np.searchsorted(name_ends, starts)
    high = np.searchsorted(name_ends, ends)
    has_some = low < high
    name_starts[low[has_some]] = starts[has_some]
    sums = np.append(np.uint64(0), np.cumsum(_hashed(words, name_starts, name_ends)))
    bare_ends = np.where(has_some, starts, ends)
    return sums.take(high) - sums.take(low) + _hashed(words, starts, bare_ends)


def _hashed(words: _Keys, starts: Positions, ends: Positions) -> _Keys:
    """A hash of each of these stretches of the data, taken eight bytes at a time."""
    lengths = ends - starts
    hashes = _mixed(words[starts] & _LOW_BYTES.take(lengths, mode="clip"))
    rows = np.flatnonzero(lengths > 8)
    for done in range(8, _LONGEST_NAME, 8):
        if not len(rows):
            break
        left = lengths.take(rows) - done
        hashes[rows] = _mixed(
            hashes.take(rows) ^ (words[starts.take(rows) + done] & _LOW_BYTES.take(left, mode="clip"))
        )
        rows = rows[left > 8]
    return hashes


def _mixed(keys: _Keys) -> _Keys:
    keys = keys * _ODD
    return keys ^ (keys >> np.uint64(32))


def _firsts(keys: _Keys) -> Positions:
    """Where each distinct key first stands."""
    encoded = pa.Array.from_buffers(pa.uint64(), len(keys), [None, pa.py_buffer(keys)]).dictionary_encode()
    highest = np.maximum.accumulate(np.frombuffer(encoded.indices.buffers()[1], np.int32, len(keys)))
    return np.searchsorted(highest, np.arange(len(encoded.dictionary), dtype=np.int32))
