"""What Syncline needs of a place that holds files."""

from collections.abc import Callable, Generator, Mapping, Sequence
from typing import BinaryIO, Protocol

from ...definitions.errors import SynclineError

Content = Callable[[], BinaryIO]  # opens it


class FolderError(SynclineError):
    """The place cannot be reached, read or written. It is never the fault of a file's content."""


class File(Protocol):
    """A file as it was when it was found."""

    @property
    def name(self) -> str:
        """From its folder, with / between the parts; a member's is like batch.zip/items.xml."""
        ...

    @property
    def size(self) -> int: ...

    @property
    def modified(self) -> float:
        """In seconds since 1970."""
        ...

    def open(self) -> BinaryIO:
        """A new stream that can seek. A remote file is fetched once, however often it is opened."""
        ...

    def checksum(self) -> str: ...

    def has_changed(self) -> bool:
        """Whether it is now another file, or gone."""
        ...


class Folder(Protocol):
    shown: str  # for messages; without secrets

    def find(self, mask: str, skipped: Sequence[str] = ()) -> list[File]:
        """In the order of their names, leaving out the `skipped` subfolders unless the mask names them."""
        ...

    def holds(self, names: set[str]) -> set[str]:
        """Which of these files are there."""
        ...

    def is_being_written(self, file: File) -> bool | None:
        """None where the place cannot tell."""
        ...

    def move(self, file: File, subfolder: str) -> str:
        """Keeps its name, or adds a number to it rather than replace a file. Returns the new name."""
        ...

    def write(self, name: str, content: bytes) -> str:
        """A new file, whole or not at all, and numbered as by `move`. Returns its name."""
        ...

    def publish(self, files: Mapping[str, Content], replace: bool) -> Generator[str]:
        """As `write`, or in place of the files of these names. Yields each name once the file is there.

        Where files can be renamed, none appears before all have been sent.
        """
        ...

    def remove(self, file: File) -> None: ...

    def close(self) -> None: ...
