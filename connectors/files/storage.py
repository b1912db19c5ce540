"""Folders on this machine."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, BinaryIO

from xxhash import xxh3_128

from ..connection import Context
from .folder import File, Folder, FolderError

if TYPE_CHECKING:
    from .connection import FilesConnection


def open_folder(connection: "FilesConnection", context: Context) -> Folder:
    root = context.folder / Path(connection.path).expanduser()
    if not root.is_dir():
        raise (context.place / "connection").error(
            f"the folder {root} does not exist. Create it, or correct the connection's `path`."
        )
    return _LocalFolder(root, connection.path)


@dataclass
class _LocalFile:
    path: Path
    name: str
    size: int
    modified: float
    version: tuple[int, ...]
    _checksum: str | None = None

    def open(self) -> BinaryIO:
        try:
            return self.path.open("rb")
        except OSError as error:
            raise FolderError(f"Cannot read {self.path}: {error.strerror}. Check the file's permissions.") from None

    def checksum(self) -> str:
        if self._checksum is None:
            with self.open() as stream:
                digest = xxh3_128()
                while data := stream.read(1 << 20):
                    digest.update(data)
            self._checksum = digest.hexdigest()
        return self._checksum

    def has_changed(self) -> bool:
        return not self.path.exists() or _version(self.path) != self.version


@dataclass
class _LocalFolder:
    root: Path
    shown: str

    def find(self, mask: str, skipped: Sequence[str] = ()) -> list[File]:
        exact = self.root / mask
        found = [exact] if exact.is_file() else sorted(self.root.glob(mask), key=_name_order)
        hidden = [self.root / folder for folder in skipped if not exact.is_relative_to(self.root / folder)]
        return [
            _LocalFile(
                path, path.relative_to(self.root).as_posix(), path.stat().st_size, path.stat().st_mtime, _version(path)
            )
            for path in found
            if path.is_file() and not _is_temporary(path, exact) and not any(map(path.is_relative_to, hidden))
        ]

    def move(self, file: File, subfolder: str) -> str:
        name = self._free(f"{subfolder}/{file.name}")
        (self.root / file.name).rename(self.root / name)
        return name

    def write(self, name: str, content: bytes) -> str:
        path = self.root / (name := self._free(name))
        (draft := path.with_name(f".{path.name}.part")).write_bytes(content)
        draft.rename(path)
        return name

    def remove(self, file: File) -> None:
        (self.root / file.name).unlink(missing_ok=True)

    def close(self) -> None:
        pass

    def _free(self, name: str) -> str:
        path = PurePosixPath(name)
        (self.root / path.parent).mkdir(parents=True, exist_ok=True)
        names = (str(path.with_stem(f"{path.stem}.{number}") if number > 1 else path) for number in count(1))
        return next(name for name in names if not (self.root / name).exists())


def _is_temporary(path: Path, mask: Path) -> bool:
    """Editors and uploads in progress leave hidden files and lock files, which only their own name matches."""
    return any(part[0] in ".~" and part not in mask.parts for part in path.parts)


def _name_order(path: Path) -> list[tuple[str, int]]:
    """Numbers count by value, so that feed_10 comes after feed_9."""
    return [(text, int(digits or -1)) for text, digits in re.findall("([^0-9]*)([0-9]*)", path.as_posix())]


def _version(path: Path) -> tuple[int, ...]:
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns
