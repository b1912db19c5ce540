"""Reads a Parquet file. A row's line is its number in the file."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from ...definitions.errors import SynclineError
from ..given import types_of
from ..protocols import Chunk
from .readers import Record

_CHUNK_BYTES, _CHUNK_ROWS = 1 << 24, 1 << 17


class ParquetReader:
    empty_is_null = False
    cut = False  # the footer comes last, so a cut file does not open

    def __init__(self, stream: BinaryIO, name: str, *_: object) -> None:
        self._name = name
        with self._explained():
            self._file = pyarrow.parquet.ParquetFile(stream, page_checksum_verification=True, buffer_size=1 << 20)
            self.schema = self._file.schema_arrow
            self.columns = types_of(self.schema)

    def chunks(self, columns: Sequence[str]) -> Iterator[Chunk]:
        metadata, done = self._file.metadata, 0
        size = sum(metadata.row_group(group).total_byte_size for group in range(metadata.num_row_groups))
        rows = max(1, min(_CHUNK_ROWS, _CHUNK_BYTES * metadata.num_rows // max(size, 1)))
        with self._explained():
            for batch in self._file.iter_batches(rows, columns=list(columns)):
                batch.validate(full=True)  # few writers add checksums
                yield Chunk(pa.table(batch).select(columns), self._name, np.arange(1, len(batch) + 1) + done)
                done += len(batch)

    def extract(self, records: Sequence[Record]) -> bytes:
        wanted, file = [record.line for record in records], pa.BufferOutputStream()
        with self._explained(), pyarrow.parquet.ParquetWriter(file, self.schema) as writer:
            done = 0
            for batch in self._file.iter_batches(_CHUNK_ROWS):
                writer.write_batch(batch.filter(np.isin(np.arange(1, len(batch) + 1) + done, wanted)))
                done += len(batch)
        return file.getvalue().to_pybytes()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError, UnicodeError) as error:
            raise SynclineError(
                f"{self._name} is damaged, cut short or not Parquet ({str(error).strip().rstrip('.')}). "
                "Have it sent again, or set `format`."
            ) from None
