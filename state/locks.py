"""Locks that the system frees when their process dies."""

from collections.abc import Callable
from pathlib import Path

from filelock import FileLock, Timeout

from ..definitions.project import Project
from .folders import environment_folder, folder_name, make_home


class Lock:
    def __init__(self, project: Project, kind: str, name: str) -> None:
        self._project = project
        self._path: Path = environment_folder(project) / "locks" / folder_name(f"{kind}.{name}", kind, name)
        self._lock = FileLock(self._path, thread_local=False)

    def try_acquire(self) -> bool:
        if not self._lock.is_locked:
            make_home(self._project)
            try:
                self._lock.acquire(blocking=False)
            except Timeout:
                return False
        return True

    def acquire(self, waiting: Callable[[], None]) -> bool:
        """Calls `waiting` if the lock is taken. Returns whether it had to wait."""
        if self.try_acquire():
            return False
        waiting()
        self._lock.acquire(poll_interval=0.1)
        return True

    def release(self) -> None:
        self._lock.release(force=True)


def job_lock(project: Project, job: str) -> Lock:
    return Lock(project, "job", job)


def target_lock(project: Project, identity: str) -> Lock:
    """Steps on one target take turns, so that each sees what the others own."""
    return Lock(project, "target", identity)
