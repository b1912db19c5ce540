"""Finds the files that a step's masks name, and reads them one after another."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO, Literal, Protocol

import pyarrow as pa

from ...definitions.column_types import ColumnType
from ...definitions.errors import SynclineError, suggestion
from ...definitions.names import find_name
from ...definitions.results import Note
from ...delta.arrays import pc
from ...delta.text import as_text, is_text
from ..connection import Context
from ..protocols import Chunk, Reading
from .options import FORMATS, FileSourceOptions


class FileReader(Protocol):
    columns: dict[str, ColumnType | None]  # empty for a file with nothing in it
    empty_is_null: bool
    cut: bool  # known after the last chunk

    def chunks(self, columns: Sequence[str]) -> Iterator[Chunk]: ...


class FileSource:
    def __init__(self, folder: str, options: FileSourceOptions, context: Context) -> None:
        self._folder = context.folder / Path(folder).expanduser()
        self._shown_folder, self._options, self._place = folder, options, context.place
        self._reading = Reading({})
        self._wanted: Sequence[str] = ()
        self._paths: list[Path] = []

    def open(self, wanted: Sequence[str]) -> Reading:
        self._wanted = wanted
        self._paths = list(dict.fromkeys(path for mask in self._options.files for path in self._matching(mask)))
        for path in self._paths:
            with self._opened(path) as stream:
                reader = self._reader(path, stream)
            if reader.columns:
                self._reading.columns, self._reading.empty_is_null = reader.columns, reader.empty_is_null
                break
        else:
            self._reading.notes += [Note("info", f"{self._name(path)} is empty.") for path in self._paths]
        return self._reading

    def chunks(self, columns: Sequence[str]) -> Iterator[Chunk]:
        for number, path in enumerate(self._paths):
            with self._opened(path) as stream:
                before = os.fstat(stream.fileno())
                reader = self._reader(path, stream)
                if not reader.columns:
                    self._lacks(f"{self._name(path)} is empty", "warning")
                    continue
                for chunk in reader.chunks([self._own_name(name, reader, path) for name in columns]):
                    self._reading.progress = (number + stream.tell() / max(before.st_size, 1)) / len(self._paths)
                    yield replace(chunk, rows=self._trimmed(chunk.rows.rename_columns(list(columns))))
                if not path.exists() or _version(path.stat()) != _version(before):
                    raise SynclineError(
                        f"{self._name(path)} changed while it was read, so nothing was written. "
                        "Run again when it is complete; senders should upload under another name and rename."
                    )
                if reader.cut:
                    self._reading.gaps.append(f"{self._name(path)} ends in the middle of a record")

    def close(self) -> None:
        pass

    def _matching(self, mask: str) -> list[Path]:
        exact = self._folder / mask
        found = [exact] if exact.is_file() else sorted(self._folder.glob(mask), key=_name_order)
        found = [path for path in found if path.is_file() and not _is_temporary(path, exact)]
        if found:
            return found[-1:] if self._options.multiple == "latest" else found
        problem = f"no file in {self._shown_folder} matches '{mask}'"
        if not self._folder.is_dir():
            raise (self._place / "connection").error(
                f"the folder {self._folder} does not exist. Create it, or correct the connection's `path`."
            )
        if self._options.if_missing == "fail":
            hint = suggestion(Path(mask).name, [path.name for path in exact.parent.glob("[!.]*")], "files there")
            raise (self._place / "files").error(f"{problem}. {hint} If it may be absent, set `if_missing`.")
        self._lacks(problem, "warning" if self._options.if_missing == "warn" else "info")
        return []

    def _lacks(self, gap: str, level: Literal["info", "warning"]) -> None:
        self._reading.gaps.append(gap)
        self._reading.notes.append(Note(level, f"The source is incomplete: {gap}."))

    def _opened(self, path: Path) -> BinaryIO:
        try:
            return path.open("rb")
        except OSError as error:
            raise SynclineError(f"Cannot read {path}: {error.strerror}. Check the file's permissions.") from None

    def _reader(self, path: Path, stream: BinaryIO) -> FileReader:
        match self._options.format or FORMATS.get(path.suffix.lower()):
            case "csv":
                from .delimited import DelimitedReader

                return DelimitedReader(stream, self._name(path), self._options, self._wanted)
            case "parquet":
                from .parquet import ParquetReader

                return ParquetReader(stream, self._name(path))
        raise (self._place / "files").error(
            f"the format of {self._name(path)} cannot be told from its name. Set `format: csv` or `format: parquet`."
        )

    def _name(self, path: Path) -> str:
        return path.relative_to(self._folder).as_posix()

    def _own_name(self, column: str, reader: FileReader, path: Path) -> str:
        if (name := find_name(column, reader.columns)) is None:
            raise SynclineError(
                f"{self._name(path)} has no column '{column}', which the other files have. "
                f"{suggestion(column, reader.columns, 'columns')}"
            )
        return name

    def _trimmed(self, rows: pa.Table) -> pa.Table:
        for number, column in enumerate(rows.columns if self._options.trim else ()):
            if is_text(column.type):
                text = pc.utf8_trim_whitespace(as_text(column))
                if self._reading.empty_is_null:
                    text = pc.if_else(pc.is_in(text, pa.array(["", *self._options.nulls])), None, text)
                rows = rows.set_column(number, rows.schema.names[number], text)
        return rows


def _is_temporary(path: Path, mask: Path) -> bool:
    """Editors and uploads in progress leave hidden files and lock files, which only their own name matches."""
    return any(part[0] in ".~" and part not in mask.parts for part in path.parts)


def _name_order(path: Path) -> list[tuple[str, int]]:
    """Numbers count by value, so that feed_10 comes after feed_9."""
    return [(text, int(digits or -1)) for text, digits in re.findall("([^0-9]*)([0-9]*)", path.as_posix())]


def _version(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns
