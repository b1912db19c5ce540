"""Digests the pages of a SQLite file that hold one table's rows."""

import os
from collections.abc import Iterator, Sequence
from io import FileIO
from pathlib import Path
from threading import Lock

from xxhash import xxh3_128

_READ_BYTES = 1 << 20

FileId = tuple[int, int]  # device and inode

_lock = Lock()
_open_files: list[FileIO] = []


def file_id(status: os.stat_result) -> FileId:
    return status.st_dev, status.st_ino


def digest(path: Path, page_size: int, numbers: Sequence[int]) -> str:
    """A digest of these pages, which are numbered from 1 and in order."""
    hasher = xxh3_128(repr(numbers).encode())
    with _lock:
        file = _open_for_good(path)
        for first, count in _ranges(numbers, _READ_BYTES // page_size):
            file.seek((first - 1) * page_size)
            hasher.update(file.read(count * page_size))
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


def _open_for_good(path: Path) -> FileIO:
    """The file, which stays open for as long as it exists.

    Closing it would drop every POSIX lock that this process has on it, those of SQLite's connections too.
    """
    wanted = file_id(path.stat())
    for file in list(_open_files):
        status = os.fstat(file.fileno())
        if file_id(status) == wanted:
            return file
        if status.st_nlink == 0:
            _open_files.remove(file)
            file.close()
    _open_files.append(FileIO(path))
    return _open_files[-1]
