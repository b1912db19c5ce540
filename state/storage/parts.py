"""Writes and reads the immutable Arrow files that state and run records are made of."""

import os
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from uuid import uuid4

import pyarrow as pa
from xxhash import xxh3_128_hexdigest

from ...concurrency.threads import each_on_threads, usable_cores
from .local import SUFFIX, store_of
from .manifest import Damaged, Part

PART_BYTES = 1 << 25


class PartWriter:
    """Gathers tables into parts, and writes each in the background when it is full."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._bytes = 0
        self._pending: list[pa.Table] = []
        self._written: list[Future[Part]] = []
        self._thread = ThreadPoolExecutor(1)

    def add(self, rows: pa.Table) -> None:
        if len(rows):
            if self._pending and rows.schema != self._pending[0].schema:
                self._flush()
            self._pending.append(rows)
            self._bytes += rows.nbytes
        if self._bytes >= PART_BYTES:
            self._flush()

    def finish(self) -> tuple[Part, ...]:
        """Writes the last part, and returns all of them once they are durable."""
        self._flush()
        self._thread.shutdown()
        return tuple(future.result() for future in self._written)

    def _flush(self) -> None:
        if not self._pending:
            return
        if len(self._written) >= 2:
            self._written[-2].result()  # so that at most two parts wait for the disk, in memory
        rows = pa.concat_tables(self._pending)
        self._written.append(self._thread.submit(_write, self._folder, rows))
        self._pending = []
        self._bytes = 0


def write_parts(folder: Path, tables: Iterable[pa.Table]) -> tuple[Part, ...]:
    writer = PartWriter(folder)
    for rows in tables:
        writer.add(rows)
    return writer.finish()


def _write(folder: Path, rows: pa.Table) -> Part:
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / (uuid4().hex + SUFFIX)
    with pa.OSFile(str(path), "w") as sink:
        with pa.ipc.new_file(sink, rows.schema) as writer:
            writer.write_table(rows.combine_chunks())
        os.fsync(sink.fileno())
    store_of(folder).persist(path)
    return Part(path.name, _checksum(path), len(rows), tuple(rows.schema.names), path.stat().st_size)


def is_small(part: Part) -> bool:
    """Returns whether a part is far from full."""
    return part.bytes * 4 < PART_BYTES


def verify(folder: Path, parts: Iterable[Part]) -> None:
    """Fetches the parts, and raises `Damaged` unless each has its checksum."""
    store = store_of(folder)
    checksums = {folder / part.file: part.checksum for part in parts}
    store.fetch(checksums)

    def check(path: Path) -> None:
        if _checksum(path) != checksums[path]:
            store.fetch([path], again=True)  # it may be only the cached copy
            if _checksum(path) != checksums[path]:
                raise Damaged(f"{path.name} was altered")

    each_on_threads(check, checksums, min(usable_cores(), max(len(checksums), 1)))


def read_part(folder: Path, part: Part) -> pa.Table:
    """Returns a part's rows, mapped into memory without a copy. The caller has verified the part."""
    path = folder / part.file
    store_of(folder).fetch([path])
    return pa.ipc.open_file(_mapped(path)).read_all().select(part.columns)


def read_verified(folder: Path, parts: Iterable[Part]) -> Iterator[pa.Table]:
    """Yields each part's rows, after verifying it."""
    for part in parts:
        verify(folder, [part])
        yield read_part(folder, part)


def _checksum(path: Path) -> str:
    return xxh3_128_hexdigest(_mapped(path))


def _mapped(path: Path) -> pa.Buffer:
    try:
        with pa.memory_map(str(path)) as file:
            return file.read_buffer()
    except FileNotFoundError:
        raise Damaged(f"{path.name} is missing") from None
