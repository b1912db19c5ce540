"""What a source of files takes from a step's memory, and gives back to it."""

from collections.abc import Mapping
from typing import Protocol, runtime_checkable

from .spelling.memory import SpellingMemory


@runtime_checkable
class RecallingSource(Protocol):
    """A source that works out for itself how its files are laid out and spelled."""

    columns_by_file: dict[str, list[str]]  # of the files that are tables, in the order of reading
    hints: Mapping[str, str]  # the `sheet` and the `delimiter` of the last file that it, or an earlier run, has read
    spellings: SpellingMemory
