"""A temporary folder for a library that needs one. Unlike a file without a name, it outlasts a kill."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

_PREFIX = "syncline-spill-"
_LOCK = "lock"
_WAS_LOCKED = "was-locked"  # without it, the folder's process may be just about to take the lock


@contextmanager
def spill_folder() -> Iterator[str]:
    """Yields a new folder that only this user can open. It first removes those that killed processes have left."""
    for marker in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*/{_WAS_LOCKED}"):
        _remove_if_abandoned(marker.parent)
    with (
        tempfile.TemporaryDirectory(prefix=_PREFIX, ignore_cleanup_errors=True) as folder,
        FileLock(Path(folder, _LOCK), thread_local=False),
    ):
        Path(folder, _WAS_LOCKED).touch()
        yield folder


def _remove_if_abandoned(folder: Path) -> None:
    # It fails where the folder is in use, or has gone meanwhile.
    with suppress(OSError), FileLock(folder / _LOCK, blocking=False):
        shutil.rmtree(folder)
