"""The store of a state's files on this machine, and how to find the store that a path belongs to."""

import shutil
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from .. import folders

MANIFEST = "manifest.json"
SUFFIX = ".arrow"


class StateStore:
    """Keeps the state's files on this machine, just where they are written. `SharedStore` extends it."""

    def prepare(self) -> None:
        """Makes the store ready, before a run writes anything."""

    def persist(self, file: Path) -> None:
        """Puts a finished file where it lasts."""

    def fetch(self, files: Iterable[Path], again: bool = False) -> None:
        """Brings the files that exist to this machine. With `again`, it replaces the cached copies."""

    def names(self, folder: Path) -> list[str]:
        """Returns the names of the files in a folder."""
        return [path.name for path in folder.glob("*")]

    def remove_files(self, folder: Path, is_unwanted: Callable[[str], bool]) -> None:
        """Removes the files of a folder whose names `is_unwanted` accepts."""
        for path in folder.glob("*"):
            if is_unwanted(path.name):
                with suppress(OSError):
                    path.unlink()

    def remove_folder(self, folder: Path) -> None:
        with suppress(FileNotFoundError):
            shutil.rmtree(folder)

    def rename(self, old: Path, new: Path) -> None:
        """Moves a snapshot to another folder."""
        new.parent.mkdir(exist_ok=True)
        old.rename(new)

    def snapshots(self, targets: Path, target: str | None = None) -> list[Path]:
        """Returns the folders of the snapshots of one target, or of all."""
        candidates = (targets / target).glob("*") if target else targets.glob("*/*")
        # A run killed as it made the folder leaves it without a finished file.
        return sorted(folder for folder in candidates if _has_finished_file(folder))

    def read_manifest(self, folder: Path) -> bytes:
        return (folder / MANIFEST).read_bytes()

    def write_manifest(self, folder: Path, content: bytes) -> None:
        """Replaces a manifest, after making sure that the parts that it names will last."""
        if not folder.is_dir():
            folder.mkdir(parents=True)
            folders.sync_folder(folder.parent)
        folders.sync_folder(folder)
        with suppress(FileNotFoundError):
            if self.read_manifest(folder) == content:  # as after a run in which nothing has changed
                return
        folders.replace_durably(folder / MANIFEST, content)


def _has_finished_file(folder: Path) -> bool:
    return any(file.suffix != folders.DRAFT_SUFFIX for file in folder.glob("*"))


LOCAL_STORE = StateStore()
shared_stores: dict[Path, StateStore] = {}  # by the folder that caches their files


def store_of(path: Path) -> StateStore:
    """Returns the store of a file or folder. All state has a local path; one in a cache stands for a shared file."""
    for root, store in list(shared_stores.items()):  # a copy, since another thread may add one
        if path.is_relative_to(root):
            return store
    return LOCAL_STORE
