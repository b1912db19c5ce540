"""Reads a Parquet file. A row's line is its number in the file."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from ....definitions.errors import SynclineError
from ....delta.text import unified
from ...given import types_of
from ...protocols import Chunk
from ..readers import Record
from .int96 import Int96Times

_CHUNK_BYTES = 1 << 24
_CHUNK_ROWS = 1 << 17


class ParquetReader:
    empty_is_null = False
    cut = False  # the footer comes last, so a cut file does not open

    def __init__(self, stream: BinaryIO, name: str, *_: object) -> None:
        self._name = name
        with self._explained():
            self._open = partial(
                pyarrow.parquet.ParquetFile, stream, page_checksum_verification=True, buffer_size=1 << 20
            )
            self._file = self._open()
            self.schema = self._file.schema_arrow
            self.columns = types_of(self.schema)

    def chunks(self, columns: Sequence[str]) -> Iterator[Chunk]:
        metadata = self._file.metadata
        done = 0
        size = sum(metadata.row_group(group).total_byte_size for group in range(metadata.num_row_groups))
        rows = max(1, min(_CHUNK_ROWS, _CHUNK_BYTES * metadata.num_rows // max(size, 1)))
        with self._explained():
            times = Int96Times(self._file, self._open, self._name, rows)
            for batch in self._file.iter_batches(rows, columns=list(columns)):
                batch.validate(full=True)  # few writers add checksums
                yield Chunk(
                    times.exact(pa.table(batch), done).select(columns), self._name, np.arange(1, len(batch) + 1) + done
                )
                done += len(batch)

    def extract(self, records: Sequence[Record]) -> bytes:
        wanted = [record.line for record in records]
        file = pa.BufferOutputStream()
        parts = []
        with self._explained():
            times = Int96Times(self._file, self._open, self._name, _CHUNK_ROWS)
            done = 0
            for batch in self._file.iter_batches(_CHUNK_ROWS):
                rows = times.exact(pa.table(batch), done)
                parts.append(rows.filter(np.isin(np.arange(1, len(batch) + 1) + done, wanted)))
                done += len(batch)
            pyarrow.parquet.write_table(unified(parts) if parts else self.schema.empty_table(), file)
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
