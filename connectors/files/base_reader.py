"""The base class of the readers of text and of workbooks."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import BinaryIO

from ...definitions.column_types import ColumnType
from ..record_filter import RecordFilter
from .options import FileSourceOptions


class BaseReader(ABC):
    """Holds what a reader is made with, and opens its file."""

    record_filter: RecordFilter | None = None  # may be set before `chunks`, in the formats with a record on each line

    def __init__(
        self,
        stream: BinaryIO,
        name: str,
        options: FileSourceOptions,
        wanted: Sequence[str],
        hints: Mapping[str, str] | None = None,
    ) -> None:
        """`wanted` are the columns that the job names, and `hints` are the `choices` of an earlier day."""
        self._stream = stream
        self._name = name
        self._options = options
        self._wanted = wanted
        self._hints = hints or {}
        self.columns: dict[str, ColumnType | None] = {}
        self.choices: dict[str, str] = {}
        self.cut = False
        self._open()

    @abstractmethod
    def _open(self) -> None:
        """Reads the start of the file, and sets `columns` and `choices`."""
