"""A `files` connection."""

from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import field_validator

from ...definitions.job import Source as SourceDefinition
from ..connection import Connection, Context
from .options import FileSourceOptions

if TYPE_CHECKING:
    from ..protocols import Source
    from .folder import Folder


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

    def open_folder(self, context: Context) -> "Folder":
        from .storage import open_folder

        return open_folder(self, context)

    def open_source(self, options: FileSourceOptions, source: SourceDefinition, context: Context) -> "Source":
        from .source import FileSource

        return FileSource(lambda: self.open_folder(context), options, context)
