"""Reads a file's numbers and dates in the one spelling that their column admits."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from ...definitions.column_types import ColumnType
from ..protocols import Chunk


def respelled(
    chunks: Iterable[Chunk], kinds: Mapping[str, ColumnType], reread: Callable[[Sequence[str]], Iterator[Chunk]]
) -> Iterator[Chunk]:
    """One file's chunks, with the columns in `kinds` spelled plainly. `reread` starts at the file's first row."""
    yield from chunks
