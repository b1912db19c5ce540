"""Digests the pages of a SQLite file that hold one table's rows."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from threading import Lock

from xxhash import xxh3_128

_READ_BYTES = 1 << 20

FileId = tuple[int, int]  # device and inode

_lock = Lock()
_descriptors: dict[FileId, int] = {}


def file_id(status: os.stat_result) -> FileId:
    return status.st_dev, status.st_ino


def digest(path: Path, page_size: int, numbers: Sequence[int]) -> str:
    """A digest of these pages, which are numbered from 1 and in order."""
    descriptor = _descriptor(path)
    hasher = xxh3_128(repr(numbers).encode())
    for first, count in _ranges(numbers, _READ_BYTES // page_size):
        hasher.update(os.pread(descriptor, count * page_size, (first - 1) * page_size))
    return hasher.hexdigest()


def _ranges(numbers: Sequence[int], longest: int) -> Iterator[tuple[int, int]]:
    """The first number and the length of each range of consecutive numbers."""
    first = numbers[0]
    count = 0
    for number in numbers:
        if number != first + count or count == longest:
            yield first, count
            first = number
            count = 0
        count += 1
    yield first, count


def _descriptor(path: Path) -> int:
    """A descriptor that stays open for as long as the file exists.

    Closing it would drop every POSIX lock that this process has on the file, those of SQLite's connections too.
    """
    with _lock:
        for known, descriptor in list(_descriptors.items()):
            if os.fstat(descriptor).st_nlink == 0:
                os.close(_descriptors.pop(known))
        known = file_id(path.stat())
        if known in _descriptors:
            return _descriptors[known]
        descriptor = os.open(path, os.O_RDONLY)
        return _descriptors.setdefault(file_id(os.fstat(descriptor)), descriptor)
