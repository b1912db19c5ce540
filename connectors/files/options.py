"""The options of a `files` connection and of its sources."""

import codecs
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

from pydantic import Field as Option
from pydantic import field_validator, model_validator

from ...definitions.job import Source as SourceDefinition
from ...definitions.model import Names, invalid
from ..connection import Connection, Context, Options

if TYPE_CHECKING:
    from ..protocols import Source

FORMATS = {".csv": "csv", ".tsv": "csv", ".txt": "csv", ".parquet": "parquet"}
_CSV_ONLY = ("columns", "header", "delimiter", "encoding", "nulls")


class FileSourceOptions(Options):
    files: Names = Option(min_length=1)
    format: Literal["csv", "parquet"] | None = None
    columns: Names | None = Option(default=None, min_length=1)
    header: bool | None = None
    delimiter: str | None = None
    encoding: str = "utf-8"
    nulls: Names = Option(default_factory=list)
    trim: bool = False
    if_missing: Literal["fail", "warn", "ignore"] = "fail"
    multiple: Literal["combine", "latest"] = "combine"

    @property
    def has_header(self) -> bool:
        return self.columns is None if self.header is None else self.header

    def selection(self) -> Mapping[str, Any]:
        return {"files": sorted(self.files), "multiple": self.multiple}

    @field_validator("files")
    @classmethod
    def _inside_folder(cls, masks: list[str]) -> list[str]:
        for mask in masks:
            path = PurePosixPath(mask)
            if path.is_absolute() or ".." in path.parts or not path.parts:
                raise ValueError(f"must lie inside the connection's folder, and '{mask}' does not")
            if any("**" in part and part != "**" for part in path.parts):
                raise ValueError("may hold ** only as a whole folder name, as in **/items.csv")
        return masks

    @field_validator("nulls", mode="before")
    @classmethod
    def _null_as_word(cls, words: Any) -> Any:
        return [word or "null" for word in words] if isinstance(words, list) else words or ["null"]

    @field_validator("delimiter")
    @classmethod
    def _one_character(cls, delimiter: str) -> str:
        delimiter = {"tab": "\t", "\\t": "\t"}.get(delimiter, delimiter)
        if len(delimiter.encode()) != 1 or delimiter in '"\r\n':
            raise ValueError('must be one ASCII character, such as ";", or the word tab')
        return delimiter

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str) -> str:
        try:
            "".encode(name)
        except LookupError:
            raise ValueError(f"'{name}' is not known. Use a name such as utf-8, utf-16 or cp1252") from None
        return codecs.lookup(name).name

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.header is False and not self.columns:
            raise invalid("header", "a file without a header needs 'columns', a list of its columns' names.")
        if {self.format or FORMATS.get(PurePosixPath(mask).suffix.lower()) for mask in self.files} == {"parquet"}:
            for key in filter(self.has, _CSV_ONLY):
                raise invalid(key, f"'{key}' has no effect on a Parquet file. Remove it.")
        return self


class FilesConnection(Connection):
    path: str

    source_options: ClassVar[Any] = FileSourceOptions

    @field_validator("path")
    @classmethod
    def _local(cls, path: str) -> str:
        if "://" in path:
            raise ValueError("must be a folder on this machine")
        return path

    def address(self) -> str:
        return self.path

    def open_source(self, options: FileSourceOptions, source: SourceDefinition, context: Context) -> "Source":
        from .source import FileSource

        return FileSource(self.path, options, context)
