"""Where an environment's state is: on this machine, or wherever `state:` says."""

from dataclasses import dataclass
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING

from ..definitions.errors import UsageError
from ..definitions.project import DEFAULT_ENVIRONMENT, Project
from .folders import LEDGER, environment_folder
from .storage.local import LOCAL_STORE, StateStore

if TYPE_CHECKING:
    from .database.base import LedgerDatabase

RUNS_FOLDER = "runs"
TARGETS = "targets"


@dataclass(frozen=True)
class StateBackend:
    """The two halves of one state: the ledger's database, and the store of its files."""

    root: Path  # the folder of its files, or of their cache
    database: "LedgerDatabase"
    store: StateStore


# All that a process does with one state goes through one connection, which also holds its locks.
_backends: dict[str, StateBackend] = {}
_backends_lock = Lock()


def backend_of(project: Project) -> StateBackend:
    """Returns the project's backend, not yet connected. It refuses to start afresh where the state is elsewhere."""
    if project.state:
        if has_local_state(project):
            raise UsageError(
                f"syncline.yaml names a shared `state:`, but the state so far is in {environment_folder(project)}. "
                f"Move it there with `{_move_command(project)}`. If it is out of date, delete that folder."
            )
        return shared_backend(project)
    backup = backup_folder(project)
    if backup.exists() and not has_local_state(project):
        raise UsageError(
            f"The state of the environment '{project.environment}' was moved to a shared place. "
            f"Put `state:` back into syncline.yaml. To start afresh on this machine instead, delete {backup}."
        )
    return local_backend(project)


def local_backend(project: Project) -> StateBackend:
    from .database.sqlite import SqliteLedger  # SQLAlchemy takes a while to import

    folder = environment_folder(project)
    key = str(folder)
    with _backends_lock:
        if key not in _backends:
            _backends[key] = StateBackend(folder, SqliteLedger(project), LOCAL_STORE)
        return _backends[key]


def shared_backend(project: Project) -> StateBackend:
    from .shared import open_shared  # the connectors take a while to import

    assert project.state is not None
    connections = [project.connections.get(name or "") for name in (project.state.ledger, project.state.files)]
    key = repr((environment_folder(project), project.state, connections))
    with _backends_lock:
        if key not in _backends:
            _backends[key] = open_shared(project)
        return _backends[key]


def has_local_state(project: Project) -> bool:
    folder = environment_folder(project)
    return (folder / LEDGER).exists() or (folder / TARGETS).exists()


def backup_folder(project: Project) -> Path:
    """Returns the folder in which `move-state` leaves the local state."""
    return environment_folder(project).with_name(f"{project.environment}.moved")


def _move_command(project: Project) -> str:
    if project.environment == DEFAULT_ENVIRONMENT:
        return "syncline move-state"
    return f"syncline move-state --env {project.environment}"
