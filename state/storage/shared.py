"""The store of a shared state: parts in a `files` connection, and their manifests in the ledger.

A manifest is thus replaced only by a process that still has its locks. A part that another adds is named by none.
"""

import shutil
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import RLock
from typing import BinaryIO
from uuid import uuid4

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql

from ...connectors.files.storage.base import LocalStore, Store
from ...connectors.folders.copies import Copy
from ...definitions.errors import SynclineError
from ..database.base import LedgerDatabase
from ..database.tables import IDENTITY, MANIFESTS
from ..folders import sync_folder
from .local import StateStore

_ID_FILE = "id"
_DOWNLOAD_THREADS = 8


class SharedStore(StateStore):
    """Keeps the state's files in remote storage, with a cache of them under `root` on this machine.

    The ledger and the storage are paired: both hold one id. Otherwise a mistyped path would look like damage, and
    the steps would forget which rows they own.
    """

    def __init__(self, root: Path, prefix: str, database: LedgerDatabase, open_remote: Callable[[], Store]) -> None:
        self._root = root
        self._prefix = prefix
        self._database = database
        self._open_remote = open_remote
        self._remote: Store | None = None
        self._remote_lock = RLock()
        self._is_paired = False

    def identity(self) -> str | None:
        """Returns the state's id, or None while it is new. Raises if ledger and files differ. It changes nothing."""
        remote = self._unchecked_remote()
        is_paired = bool(self._database.query(sa.select(IDENTITY).filter_by(paired=True)))
        files_id = self._id_in_files(remote)
        ledger_id = self._id_in_ledger()
        if files_id != ledger_id and (files_id or is_paired):
            in_ledger = f"is that of the state {ledger_id}" if ledger_id else "is empty"
            in_files = f"holds the state {files_id[:32]}" if files_id else "holds no state"
            raise SynclineError(
                f"The ledger {self._database.shown} {in_ledger}, but {self._prefix} in {remote.shown} {in_files}. "
                "Correct `state:` or its connections in syncline.yaml, "
                "or restore what is lost. To start afresh, give `state:` another `name`."
            )
        self._is_paired = is_paired
        return files_id

    def prepare(self) -> None:
        """Pairs a new ledger with its files."""
        if self.identity() and self._is_paired:
            return
        with self._database.transaction() as connection:
            connection.exec_driver_sql("LOCK TABLE identity IN EXCLUSIVE MODE")
            if self._id_in_ledger() is None:
                connection.execute(IDENTITY.insert().values(id=uuid4().hex, paired=False))
        pairing = IDENTITY.update().filter_by(paired=False).values(paired=True).returning(IDENTITY.c.id)
        with self._database.transaction() as connection:
            for state_id in connection.scalars(pairing).all():
                self._write_remote(self._root / _ID_FILE, state_id.encode())
        self._is_paired = True

    def persist(self, file: Path) -> None:
        self.upload(file, file)

    def upload(self, source: Path, file: Path) -> None:
        """Stores the content of `source` as `file`, which is a path in the cache."""
        if not self._is_paired:
            self.prepare()
        self._write_remote(file, source.read_bytes())

    def fetch(self, files: Iterable[Path], again: bool = False) -> None:
        wanted = [file for file in files if again or not file.exists()]
        if not wanted:
            return
        remote = self._checked_remote()
        threads = _DOWNLOAD_THREADS if remote.fs.async_impl else 1
        with remote.doing("read the state in"), ThreadPoolExecutor(threads) as pool:
            list(pool.map(self._download, wanted))

    def names(self, folder: Path) -> list[str]:
        remote = self._checked_remote()
        with remote.doing("list the state in"):
            return [Path(entry.name).name for entry in remote.entries(self._remote_name(folder))]

    def remove_files(self, folder: Path, is_unwanted: Callable[[str], bool]) -> None:
        names = {*self.names(folder), *super().names(folder)}
        unwanted = {name for name in names if is_unwanted(name)}
        self._database.confirm_locks()  # after the listing, so none of those files is the next holder's
        remote = self._checked_remote()
        with remote.doing("remove old state from"):
            for name in unwanted:
                remote.remove(self._remote_name(folder / name))
        super().remove_files(folder, lambda name: name in unwanted)

    def remove_folder(self, folder: Path) -> None:
        with self._database.transaction() as connection:
            connection.execute(MANIFESTS.delete().filter_by(**_manifest_key(folder)))
        self.remove_files(folder, lambda name: True)
        super().remove_folder(folder)
        remote = self._checked_remote()
        if isinstance(remote, LocalStore):
            super().remove_folder(Path(remote.path(self._remote_name(folder))))

    def rename(self, old: Path, new: Path) -> None:
        files = [old / name for name in self.names(old)]
        self.fetch(files)
        for file in files:
            self.upload(file, new / file.name)
        with self._database.transaction() as connection:
            connection.execute(MANIFESTS.update().filter_by(**_manifest_key(old)).values(_manifest_key(new)))
        self.remove_folder(old)

    def snapshots(self, targets: Path, target: str | None = None) -> list[Path]:
        self._checked_remote()
        keys = sa.select(MANIFESTS.c.target, MANIFESTS.c.step).order_by(MANIFESTS.c.target, MANIFESTS.c.step)
        if target is not None:
            keys = keys.filter_by(target=target)
        return [targets.joinpath(*key) for key in self._database.query(keys)]

    def read_manifest(self, folder: Path) -> bytes:
        rows = self._database.query(sa.select(MANIFESTS.c.document).filter_by(**_manifest_key(folder)))
        if not rows:
            raise FileNotFoundError(folder)
        return rows[0][0]

    def write_manifest(self, folder: Path, content: bytes) -> None:
        if not self._is_paired:
            self.prepare()
        insert = postgresql.insert(MANIFESTS).values(document=content, **_manifest_key(folder))
        upsert = insert.on_conflict_do_update(
            index_elements=MANIFESTS.primary_key, set_={"document": insert.excluded.document}
        )
        with self._database.transaction() as connection:
            connection.execute(upsert)

    def _id_in_files(self, remote: Store) -> str | None:
        name = self._remote_name(self._root / _ID_FILE)
        with remote.doing("read the state's id in"):
            if not remote.entry(name):
                return None
            with _open(remote.fetch(name)) as stream:
                return stream.read().decode(errors="replace").strip()

    def _id_in_ledger(self) -> str | None:
        rows = self._database.query(sa.select(IDENTITY.c.id))
        if not rows:
            return None
        return rows[0][0]

    def _unchecked_remote(self) -> Store:
        with self._remote_lock:
            if self._remote is None:
                self._remote = self._open_remote()
            return self._remote

    def _checked_remote(self) -> Store:
        """Returns the remote storage, once it is known not to belong to another ledger."""
        if not self._is_paired:
            self.identity()
        return self._unchecked_remote()

    def _remote_name(self, path: Path) -> str:
        return f"{self._prefix}/{path.relative_to(self._root).as_posix()}"

    def _write_remote(self, file: Path, content: bytes) -> None:
        remote = self._unchecked_remote()
        name = self._remote_name(file)
        with remote.doing("write the state to"):
            remote.make_folder(self._remote_name(file.parent))
            remote.create(name, content)
            if isinstance(remote, LocalStore):
                for folder in Path(name).parents:
                    sync_folder(Path(remote.root, folder))

    def _download(self, file: Path) -> None:
        try:
            stream = _open(self._unchecked_remote().fetch(self._remote_name(file)))
        except FileNotFoundError:
            return
        file.parent.mkdir(parents=True, exist_ok=True)
        draft = file.with_name(f"{uuid4().hex}{file.suffix}")  # other processes may use the same cache
        with stream, draft.open("wb") as copy:
            shutil.copyfileobj(stream, copy)
        draft.replace(file)


def _manifest_key(folder: Path) -> dict[str, str]:
    """Returns the key of a snapshot's row in `manifests`."""
    return {"target": folder.parent.name, "step": folder.name}


def _open(fetched: Copy | Path) -> BinaryIO:
    if isinstance(fetched, Path):
        return fetched.open("rb")
    return fetched.open()
