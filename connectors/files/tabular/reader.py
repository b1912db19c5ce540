"""The base class of the readers of CSV, fixed width and Excel."""

import re
from abc import abstractmethod
from collections.abc import Iterator, Sequence

from xxhash import xxh3_64_hexdigest

from ...protocols import Chunk
from ..base_reader import BaseReader
from .classifier import LineClassifier
from .line_log import LineLog
from .totals import find_totals, without_lines

_MOST_HEADERS = 20  # that a step remembers


class BaseTableReader(BaseReader):
    """The part of a `TableReader` that is the same in every format: its log, and leaving out totals."""

    empty_is_null = True
    _classifier: LineClassifier

    def _open(self) -> None:
        self.line_log = LineLog(self._name)
        self._open_table()
        self._check_skipped_header()

    def chunks(self, columns: Sequence[str]) -> Iterator[Chunk]:
        """The records, in these columns.

        To prove that a row holds totals takes a second pass over the file. That is made only once a label such as
        Total is seen: at the file's end, or in a chunk that is about to be yielded.
        """
        if self._options.totals == "keep":
            yield from self._chunks_of(columns)
            return
        ends_in_totals = self._may_end_in_totals()
        totals = None
        for chunk in self._chunks_of(columns):
            if totals is None and (ends_in_totals or self._classifier.has_seen_totals_label):
                totals = self._find_totals()
            if totals:
                chunk = without_lines(chunk, totals)
            yield chunk

    def _check_skipped_header(self) -> None:
        """Warns of a header that no earlier file had. A record of nothing but words gives no other sign of itself."""
        log = self.line_log
        header = log.skipped_header
        if header is None:
            return
        usual = self._hints.get("headers", "").split()
        digest = xxh3_64_hexdigest(re.sub(r"[\W\d]", "", header.text.casefold()).encode())  # it may hold a date
        if digest in usual:
            return
        if usual and not header.is_certain and not log.guesses:
            log.warn_of_missing_records(
                f"line {header.line} of {log.file} is taken for the header, but is unlike that of earlier files",
                "If it is a record, put the header above it, and have the file read again",
            )
        self.choices["headers"] = " ".join([digest, *usual][:_MOST_HEADERS])

    def _find_totals(self) -> list[int]:
        """The lines that hold totals. A second reader goes through the stream, which is then put back."""
        position = self._stream.tell()
        second = type(self)(self._stream, self._name, self._options, self._wanted, self._hints)
        totals = find_totals(second._all_cells(), second.line_log, self.line_log)
        self._stream.seek(position)
        return totals

    @abstractmethod
    def _open_table(self) -> None:
        """Finds the header, and sets `columns`, `choices` and `_classifier`."""

    @abstractmethod
    def _chunks_of(self, columns: Sequence[str]) -> Iterator[Chunk]:
        """The records in these columns, with any rows of totals among them."""

    @abstractmethod
    def _all_cells(self) -> Iterator[Chunk]:
        """The same in every column, with or without a name."""

    @abstractmethod
    def _may_end_in_totals(self) -> bool:
        """Whether one of the last lines has a label such as Total."""
