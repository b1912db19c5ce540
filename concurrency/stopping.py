"""How a timeout or a cancel reaches work that runs on other threads."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from threading import RLock
from typing import Literal, NamedTuple

from ..definitions.errors import SynclineError

StopReason = Literal["timeout", "cancel"]

GLANCE = 0.05  # seconds between two checks of a Stop


class Stopped(SynclineError):
    """The work was told to stop. What was in flight stays in doubt."""


class _Why(NamedTuple):
    """Why a Stop is set. The two are one value, so that no thread sees one without the other."""

    reason: str
    cause: StopReason | None


class Stop:
    """A signal that tells work to stop, like a cancellation token.

    It is set by `set`, by its deadline, or when its parent is. It keeps its first reason.
    """

    def __init__(self, parent: "Stop | None" = None) -> None:
        self._parent = parent
        self._lock = RLock()
        self._why: _Why | None = None
        self._deadline = math.inf
        self._timeout_reason = ""
        self._interrupts: list[Callable[[], object]] = []

    @property
    def reason(self) -> str | None:
        """The message for the user, or None while it is not set."""
        why = self._refresh()
        return why.reason if why else None

    @property
    def cause(self) -> StopReason | None:
        why = self._refresh()
        return why.cause if why else None

    def expire_in(self, seconds: float, reason: str) -> None:
        """Gives it a deadline. Whoever waits for the work must then call `set`, to interrupt it."""
        self._timeout_reason = reason
        self._deadline = time.monotonic() + seconds

    def set(self, reason: str, cause: StopReason | None = None) -> None:
        """Sets it, and interrupts the blocking calls. A repeat also reaches a call that began just after the first."""
        with self._lock:
            if self.reason is None:
                self._why = _Why(reason, cause)
            interrupts = dict.fromkeys(self._interrupts)
        for interrupt in interrupts:
            with suppress(Exception):  # the call may have ended by itself
                interrupt()

    def check(self) -> None:
        """Raises Stopped if it is set."""
        reason = self.reason
        if reason is not None:
            raise Stopped(reason)

    def sleep(self, seconds: float) -> None:
        """Sleeps, and raises Stopped as soon as it is set."""
        end = time.monotonic() + seconds
        while self.reason is None:
            left = end - time.monotonic()
            if left <= 0:
                break
            time.sleep(min(left, GLANCE))
        self.check()

    @contextmanager
    def interrupting(self, interrupt: Callable[[], object]) -> Iterator[None]:
        """Around a call that may block. `interrupt` is called from another thread, and makes that call fail."""
        with self._lock:
            self.check()
            self._interrupts.append(interrupt)
        try:
            yield
        except Exception:
            self.check()
            raise
        finally:
            with self._lock:
                self._interrupts.remove(interrupt)

    def _refresh(self) -> _Why | None:
        """Why it is set, after a look at its parent and at the clock."""
        if self._why is None and self._parent:
            inherited = self._parent._refresh()
            if inherited:
                self._why = inherited
        if self._why is None and time.monotonic() > self._deadline:
            self._why = _Why(self._timeout_reason, "timeout")
        return self._why
