"""Finds the Prefect server that a run is recorded on: the configured one, the project's, or an embedded one.

Prefect is imported as late as possible here, so that an embedded server starts while it loads.
"""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from . import server_client as client
from . import server_configured as configured
from . import server_local as local


@dataclass(frozen=True)
class Server:
    kind: Literal["configured", "project", "embedded"]
    dashboard: str | None

    def run_url(self, flow_run_id: str) -> str | None:
        """The run's page; for an embedded server, where it will be after `syncline server start`."""
        return f"{self.dashboard}/runs/flow-run/{flow_run_id}" if self.dashboard else None


@dataclass(frozen=True)
class _Connection:
    server: Server
    settings: Mapping[str, Any] = field(repr=False)


@dataclass
class _Turn:
    """Whose server this process is talking to, and how many blocks are using it."""

    home: Path
    connection: _Connection
    cleanup: ExitStack
    users: int = 0


_enclosing: ContextVar[Server | None] = ContextVar("syncline_server", default=None)
_turn_changed = threading.Condition()
_turn: _Turn | None = None


@contextmanager
def prefect_server(folder: Path, meanwhile: Callable[[], object] = lambda: None) -> Iterator[Server]:
    """Record the flows called in this block; `folder` is the project's `.syncline` directory.

    `meanwhile` is called once before the block, while an embedded server is still starting: the place for
    slow imports. When the block ends, Prefect has nothing left to send.
    """
    if server := _enclosing.get() or _server_of_calling_flow():
        meanwhile()
        yield server
        return
    with _shared(local.make_home(folder), meanwhile) as connection, client.using(connection.settings):
        token = _enclosing.set(connection.server)
        try:
            yield connection.server
        finally:
            _enclosing.reset(token)


def _server_of_calling_flow() -> Server | None:
    """A job called from someone's own flow is its subflow, and so belongs on that flow's server."""
    return Server("configured", configured.dashboard()) if client.inside_run() else None


@contextmanager
def _shared(home: Path, meanwhile: Callable[[], object]) -> Iterator[_Connection]:
    """Prefect sends a process's task runs down one socket: threads share it, and projects take turns."""
    global _turn
    with _turn_changed:
        _turn_changed.wait_for(lambda: _turn is None or _turn.home == home)
        if _turn is None:
            with ExitStack() as cleanup:
                _turn = _Turn(home, _connect(home, meanwhile, cleanup), cleanup.pop_all())
        else:
            meanwhile()
        turn = _turn
        turn.users += 1
    try:
        yield turn.connection
    finally:
        with _turn_changed:
            turn.users -= 1
            if not turn.users:
                _turn = None
                _turn_changed.notify_all()
                turn.cleanup.close()


def _connect(home: Path, meanwhile: Callable[[], object], cleanup: ExitStack) -> _Connection:
    running = starting = None
    if not configured.is_likely() and not (running := local.find(home)):
        starting = cleanup.enter_context(local.embedded(home))
    cleanup.enter_context(client.private_environment())
    client.import_prefect()
    meanwhile()

    if configured.api_url():
        configured.check()
        connection = _Connection(Server("configured", configured.dashboard()), client.configured_settings(home))
    elif running := running or (None if starting else local.find(home)):
        connection = _Connection(Server("project", running.url), client.local_settings(home, running))
    else:
        starting = starting or cleanup.enter_context(local.embedded(home))
        settings = client.local_settings(home, local.wait_until_ready(home, starting))
        connection = _Connection(Server("embedded", local.future_dashboard(home)), settings)

    cleanup.enter_context(client.quiet_console())
    # A socket left open by the caller's earlier flows would take our task runs to their server.
    client.drain()
    cleanup.callback(client.drain)
    return connection
