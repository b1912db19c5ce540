"""Reads and writes the key indexes of a snapshot's parts, by which an incremental run opens only the parts it needs."""

from functools import cache
from importlib.metadata import version
from pathlib import Path

import pyarrow as pa

from ...definitions.errors import SynclineError
from ...delta.arrays import Positions, numbers
from ...delta.hashing import Hashes
from ...delta.index import rows_by_hash, sort_hashes
from ...delta.rows import HASH
from ...delta.shape import Shape
from ..storage.manifest import KeyIndex, Part
from ..storage.parts import is_small, read_part, write_parts

_FEWEST_ROWS = 20_000  # below that, hashing a part's keys is as quick as opening another file


def describe_key(shape: Shape) -> str | None:
    """Returns all that decides the hash of a stored key. None where that includes rules that may change unseen."""
    columns = [shape.target_fields[name].column for name in shape.key]
    if not columns or any(column.fold and not column.collation for column in columns):
        return None
    description = repr([(column.name, column.type, column.collation) for column in columns])
    if any(column.fold for column in columns):
        description += _own_version()  # what a fold makes of a text is no stored format
    return description


@cache
def _own_version() -> str:
    return version("syncline")


def is_worth_indexing(part: Part) -> bool:
    return part.rows >= _FEWEST_ROWS or not is_small(part)


def write_key_index(folder: Path, hashes: Hashes, key: str, has_doubts: bool) -> KeyIndex | None:
    """Returns a new index of a part's `hashes`. None if it cannot be written, which must not fail a delivered step."""
    entries, _ = sort_hashes(hashes)
    try:
        (part,) = write_parts(folder, [pa.table({HASH: entries})])
    except (SynclineError, OSError):
        return None
    return KeyIndex(part, key, has_doubts)


def find_rows(folder: Path, index: KeyIndex, hashes: Hashes) -> Positions:
    """Returns the numbers, in their part, of the rows whose key may have one of these hashes.

    The caller has verified the index. Sorted hashes are found sooner.
    """
    return rows_by_hash(numbers(read_part(folder, index.entries)[HASH]), hashes)
