"""A temporary file of Arrow tables."""

import mmap
import os
import tempfile
import weakref
from threading import Lock
from typing import NamedTuple

import pyarrow as pa


class Extent(NamedTuple):
    """Where a table lies in the file."""

    offset: int
    size: int


class SpillFile:
    """A file without a name, so that not even a kill leaves it behind. Any thread may use it."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(prefix="syncline-")  # noqa: SIM115
        self._lock = Lock()
        self.close = weakref.finalize(self, self._file.close)

    def write(self, rows: pa.Table) -> Extent:
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, rows.schema) as writer:
            writer.write_table(rows)
        with self._lock:
            offset = self._file.seek(0, os.SEEK_END)
            return Extent(offset, self._file.write(sink.getvalue()))

    def read(self, extent: Extent) -> pa.Table:
        """Returns a copy of the table."""
        with self._lock:
            self._file.seek(extent.offset)
            data = self._file.read(extent.size)
        return pa.ipc.open_stream(data).read_all()

    def map(self, extent: Extent) -> pa.Table:
        """Returns the table without reading it. The pages that are used take memory until it is dropped."""
        with self._lock:
            self._file.flush()
            mapping = mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)
        return pa.ipc.open_stream(pa.py_buffer(mapping).slice(*extent)).read_all()
