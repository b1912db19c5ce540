"""What the readers of XML and JSON share: their limits, their text, and the shape of their columns."""

import codecs
import io
from collections.abc import Mapping
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from ...definitions.errors import SynclineError
from ...delta.arrays import Mask, Positions
from ...delta.rows import LINE, absent, flaw

BLOCK_BYTES = 1 << 20
MAX_RECORD_BYTES = 1 << 26
MAX_DEPTH = 256
SAMPLE_RECORDS = 1000  # whose paths are the `columns`
SHOWN_CHARACTERS = 2000  # of a broken record

Columns = dict[str, pa.Array]


class Text:
    """A file from its start, without a byte order mark, and with every line ending as \\n."""

    def __init__(self, stream: BinaryIO, name: str, encoding: str) -> None:
        self._stream, self._name, self._encoding = stream, name, encoding
        self._decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(), translate=True)
        self._started = False
        stream.seek(0)

    def read(self, at_least: int = 0) -> str:
        """The next part; nothing only at the end."""
        data = self._stream.read(max(BLOCK_BYTES, at_least))
        try:
            text = self._decoder.decode(data, final=not data)
        except UnicodeError as error:
            unread = len(getattr(error, "object", data)) - getattr(error, "start", 0)
            raise self._undecodable(self._stream.tell() - unread) from None
        if text and not self._started:
            self._started, text = True, text.removeprefix("\ufeff")
            if "\0" in text[:4]:
                raise self._undecodable(0)
        return text or (self.read() if data else "")

    def _undecodable(self, offset: int) -> SynclineError:
        self._stream.seek(0)
        line = self._stream.read(max(offset, 0)).decode(self._encoding, "replace").count("\n") + 1
        return SynclineError(
            f"{self._name}:{line}: this is not {self._encoding} text. "
            "Set `encoding` to the one that the file was saved in, such as utf-8, utf-16 or cp1252."
        )


def too_long(name: str, line: int, advice: str = "Check that `records` names the part that repeats.") -> SynclineError:
    return SynclineError(f"{name}:{line}: a record is longer than {MAX_RECORD_BYTES >> 20} MB. {advice}")


def cut_too_early(name: str, line: int) -> SynclineError:
    return SynclineError(
        f"{name}:{line}: the file ends before any record does; it may be cut short. Have it sent again."
    )


def too_deep() -> str:
    return f"is nested more than {MAX_DEPTH} levels deep"


def with_marks(path: str, values: pa.Array, missing: Mask, flaws: Mapping[int, str]) -> Columns:
    """A path's column, and beside it those that have something to say. `flaws` are by row."""
    columns = {path: values}
    if missing.any():
        columns[absent(path)] = pa.array(missing)
    if flaws:
        columns[flaw(path)] = pa.array([flaws.get(row) for row in range(len(values))], pa.string())
    return columns


def child_lists(counts: Positions, columns: Columns, lines: Positions) -> pa.Array:
    """`counts` says how many of the children belong to each record."""
    children = pa.StructArray.from_arrays([*columns.values(), pa.array(lines, pa.int64())], [*columns, LINE])
    return pa.ListArray.from_arrays(pa.array(np.append(0, np.cumsum(counts)), pa.int32()), children)
