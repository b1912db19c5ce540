"""Keeps the connections that a step is done with for the next step, since opening one can cost more than the step."""

import time
from collections.abc import Hashable
from dataclasses import dataclass
from threading import Lock
from typing import Any, Protocol

_LONGEST_IDLE = 5  # seconds. A firewall may drop an older one in silence, and using it would then hang.


class Closable(Protocol):
    def close(self) -> None: ...


@dataclass(frozen=True)
class _Idle:
    address: Hashable
    connection: Closable
    since: float


class IdleConnections:
    """One run's idle connections. Any thread may use it. It keeps none before `open` or after `close`."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._idle: list[_Idle] = []
        self._is_open = False

    def open(self) -> None:
        self._is_open = True

    def put(self, address: Hashable, connection: Closable) -> None:
        """Takes over a connection that is in no transaction. `address` is all that it was opened with."""
        with self._lock:
            if self._is_open:
                self._idle.append(_Idle(address, connection, time.monotonic()))
            else:
                connection.close()

    def take(self, address: Hashable) -> Any | None:
        """An idle connection to this address, if there is one. The server may have ended it."""
        with self._lock:
            self._close_older(time.monotonic() - _LONGEST_IDLE)
            for idle in self._idle:
                if idle.address == address:
                    self._idle.remove(idle)
                    return idle.connection
        return None

    def clear(self) -> None:
        """Closes those that are idle now."""
        with self._lock:
            self._close_older(time.monotonic())

    def close(self) -> None:
        self._is_open = False
        self.clear()

    def _close_older(self, moment: float) -> None:
        while self._idle and self._idle[0].since <= moment:
            self._idle.pop(0).connection.close()
