"""A progress bar on a terminal, for steps that take long enough to need one."""

import sys
import time
from threading import Lock
from typing import Any

_DELAY_SECONDS = 1.0  # before a bar appears


class ProgressBar:
    """Shows the progress that it is called with, from any thread. Does nothing without a terminal."""

    def __init__(self) -> None:
        self._stream = sys.stderr
        self._started = time.monotonic()
        self._lock = Lock()
        self._bar: Any = None
        self._activity: tuple[str, str] | None = None
        self._is_enabled = self._stream.isatty()

    def __call__(self, step: str, activity: str, rows: int, share: float | None, file: str | None = None) -> None:
        with self._lock:
            if not self._is_enabled or time.monotonic() - self._started < _DELAY_SECONDS:
                return
            self._bar = self._bar or self._start()
            if self._activity != (step, activity):
                self._activity = step, activity
                for task in self._bar.task_ids:
                    self._bar.remove_task(task)
                self._bar.add_task(f"{step}: {activity}", total=None if share is None else 1, rows=rows)
            self._bar.update(self._bar.task_ids[0], completed=share, rows=rows)

    def close(self) -> None:
        with self._lock:
            self._is_enabled = False
            if self._bar:
                self._bar.stop()

    def _start(self) -> Any:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

        columns = (
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TextColumn("{task.fields[rows]:,} rows"),
        )
        bar = Progress(
            *columns,
            TimeElapsedColumn(),
            console=Console(file=self._stream),
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        bar.start()
        return bar
