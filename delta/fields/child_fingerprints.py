"""Fingerprints of all the children that each parent has in a source of their own, whatever their order."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ..arrays import Positions
from ..fingerprints import FINGERPRINT, fingerprints_of
from ..hashing import Hashes
from ..row_bytes import layout_of, row_bytes
from .child_matching import Matcher


@dataclass(frozen=True)
class ChildSums:
    """For each parent, the sum of its children's fingerprints as 16 bytes, and how many they are."""

    sums: pa.Array
    counts: Positions


class ChildFingerprints:
    """A 128-bit fingerprint of the cells of each child that a matcher has."""

    def __init__(self, matcher: Matcher) -> None:
        self._matcher = matcher
        self._words = np.empty((matcher.size, 2), np.uint64)
        for rows, numbers in matcher.all_children():
            self._words[numbers] = _words_of(rows)

    def sums_under(self, parents: pa.Table) -> ChildSums:
        """Adds up the children of each parent. As each term is a hash of its own, other children give another sum."""
        numbers, owners = self._matcher.numbers_of(parents)
        counts = np.bincount(owners, minlength=len(parents))
        running = np.zeros((len(numbers) + 1, 2), np.uint64)
        np.cumsum(self._words.take(numbers, axis=0), axis=0, out=running[1:])
        sums = np.diff(running[np.append(0, np.cumsum(counts))], axis=0)
        return ChildSums(pa.Array.from_buffers(FINGERPRINT, len(parents), [None, pa.py_buffer(sums)]), counts)


def _words_of(rows: pa.Table) -> Hashes:
    fingerprints = fingerprints_of(row_bytes(rows).cast(pa.large_binary()), layout_of(rows))
    return np.frombuffer(fingerprints.buffers()[1], np.uint64).reshape(-1, 2)
