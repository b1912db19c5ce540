"""Skips the known records of JSON Lines.

A run reports on the paths of all records: which come late, and how many records lack each. So a fingerprint is stored
with its record's *shape*, a hash of the keys that it has and of the wanted paths that it lacks. The first known record
of each shape is parsed after all, and stands for the others.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_intdigest

from ....delta.arrays import Mask, Positions, mask
from ....delta.fingerprints import FINGERPRINT, with_shapes
from ....delta.hashing import Hashes
from ....delta.rows import absent
from ...protocols import Chunk
from ...record_filter import RecordFilter
from ..tabular.prefilters import TextLines
from .lines import LineBlock, block_bytes

_NO_SHAPES = np.zeros(0, np.uint64)
_NO_LINES = np.zeros(0, np.int64)


class KnownLines:
    """One file's use of the filter: `new_lines` comes before the parser, and `completed` after it."""

    def __init__(self, record_filter: RecordFilter, paths: Sequence[str]) -> None:
        """`paths` are those that are read."""
        self._filter = record_filter
        self._paths = paths
        # Of the lines that were given to the parser, and whose chunks are yet to come.
        self._numbers = _NO_LINES
        self._fingerprints = pa.array([], FINGERPRINT)
        self._skipped_lines = [_NO_LINES]  # since the last chunk
        self._shapes = _NO_SHAPES  # of the known records, in ascending order
        self._skipped_by_shape = np.zeros(0, np.int64)
        self._shapes_lacking: dict[str, Hashes] = {}  # by path

    def new_lines(self, blocks: Iterable[tuple[LineBlock, TextLines]]) -> Iterator[LineBlock]:
        """The lines that must be parsed. Those of several blocks are joined, since each costs the parser much."""
        held: list[LineBlock] = []
        for block, lines in blocks:
            held.append(self._without_known(block, lines))
            if sum(len(part.text) for part in held) * 2 > block_bytes():
                yield _as_one(held)
                held = []
        if held:
            yield _as_one(held)

    def completed(self, parsed: Iterable[tuple[Chunk, Hashes]]) -> Iterator[Chunk]:
        """The chunks with their fingerprints, and with what was skipped. Each comes with its records' `key_hashes`."""
        last = None
        for chunk, hashes in parsed:
            if last:
                yield self._with_skipped_lines(last)
            last = self._with_fingerprints(chunk, hashes)
        if last:
            lacking = {}
            for path, shapes in self._shapes_lacking.items():
                lacking[path] = int(self._skipped_by_shape[np.isin(self._shapes, shapes)].sum())
            yield replace(self._with_skipped_lines(last), skipped_lacking=lacking)

    def _without_known(self, block: LineBlock, lines: TextLines) -> LineBlock:
        recognition = self._filter.recognise(lines.texts(), "JSON Lines")
        if recognition.shapes is not None:
            is_skipped = self._count_shapes(recognition.shapes, recognition.is_known)
            self._filter.skip(recognition.positions[is_skipped])
            self._skipped_lines.append(block.numbers[is_skipped])
            has_entry = np.flatnonzero(recognition.is_known & ~is_skipped)
            recognition = recognition.without_fingerprints(has_entry).where(~is_skipped)
            text = lines.text_of(~is_skipped).removeprefix(b"\n")
            block = LineBlock(text, block.numbers[~is_skipped], block.lacks_last_break and not is_skipped[-1])
        self._numbers = np.append(self._numbers, block.numbers)
        self._fingerprints = pa.concat_arrays([self._fingerprints, recognition.fingerprints])
        return block

    def _count_shapes(self, shapes: Hashes, is_known: Mask) -> Mask:
        """Returns which records are skipped, and counts them: the known ones but the first of each shape."""
        known = np.flatnonzero(is_known)
        distinct, firsts, counts = np.unique(shapes[known], return_index=True, return_counts=True)
        is_new = ~np.isin(distinct, self._shapes, assume_unique=True)
        places = np.searchsorted(self._shapes, distinct[is_new])
        self._shapes = np.insert(self._shapes, places, distinct[is_new])
        self._skipped_by_shape = np.insert(self._skipped_by_shape, places, 0)
        self._skipped_by_shape[np.searchsorted(self._shapes, distinct)] += counts - is_new
        is_skipped = is_known.copy()
        is_skipped[known[firsts[is_new]]] = False
        return is_skipped

    def _with_fingerprints(self, chunk: Chunk, key_hashes: Hashes) -> Chunk:
        assert chunk.lines is not None
        names = set(chunk.rows.schema.names)
        is_lacking = {path: mask(chunk.rows[absent(path)]) for path in self._paths if absent(path) in names}
        shapes = key_hashes.copy()
        for path, rows in is_lacking.items():
            shapes[rows] += np.uint64(xxh3_64_intdigest(path.encode()))
        if self._filter.is_skipping:
            for path, rows in is_lacking.items():
                self._shapes_lacking[path] = np.union1d(self._shapes_lacking.get(path, _NO_SHAPES), shapes[rows])
        return replace(chunk, fingerprints=with_shapes(self._take_fingerprints(chunk.lines), shapes))

    def _take_fingerprints(self, numbers: Positions) -> pa.Array:
        """Returns the fingerprints of these lines, and forgets all up to the last of them."""
        places = np.searchsorted(self._numbers, numbers)
        fingerprints = self._fingerprints.take(places)
        done = places.max(initial=-1) + 1
        self._numbers = self._numbers[done:]
        self._fingerprints = self._fingerprints[done:]
        return fingerprints

    def _with_skipped_lines(self, chunk: Chunk) -> Chunk:
        lines = np.concatenate(self._skipped_lines)
        self._skipped_lines = [_NO_LINES]
        return replace(chunk, skipped_lines=lines)


def key_hashes(values: Iterable[Any]) -> Hashes:
    """For each decoded record, a hash of its keys and of those of the objects in it. Their order does not count."""
    numbers: dict[tuple[Any, ...], int] = {}
    distinct = [numbers.setdefault(_keys_of(value), len(numbers)) for value in values]
    hashes = [xxh3_64_intdigest(ascii(sorted(_routes(keys))).encode()) for keys in numbers]
    return np.array(hashes, np.uint64).take(np.array(distinct, np.int64))


def _keys_of(value: Any) -> tuple[Any, ...]:
    """An object's keys. One that holds an object comes as a pair, with that object's keys."""
    if type(value) is not dict:
        return ()
    if dict not in map(type, value.values()):
        return tuple(value)
    return tuple([(key, _keys_of(inner)) if type(inner) is dict else key for key, inner in value.items()])


def _routes(keys: tuple[Any, ...]) -> Iterator[tuple[str, ...]]:
    """The route to each of these keys."""
    for entry in keys:
        if isinstance(entry, str):
            yield (entry,)
            continue
        key, inner = entry
        yield (key,)
        for route in _routes(inner):
            yield (key, *route)


def _as_one(blocks: Sequence[LineBlock]) -> LineBlock:
    numbers = np.concatenate([block.numbers for block in blocks])
    return LineBlock(b"".join(block.text for block in blocks), numbers, blocks[-1].lacks_last_break)
