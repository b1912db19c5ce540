"""Keeps, in a step's snapshot, every entry that the lookups in its keys have had."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path

import pyarrow as pa

from ....delta.fields.former_keys import new_entries
from ....delta.fields.lookups import LookupEntries, schema_of
from ....state.snapshots.snapshot import Snapshot
from ....state.storage.manifest import Part
from ....state.storage.parts import PART_BYTES, read_part, write_parts

_MOST_PARTS = 20  # of one lookup, before they are written as one


class LookupMemory:
    """The stored entries, brought up to date with what the lookups hold now."""

    def __init__(self, snapshot: Snapshot, lookups: Mapping[str, LookupEntries]) -> None:
        self.entries: dict[str, LookupEntries] = {}
        self._staying: list[Part] = []
        self._unwritten: list[Iterator[pa.Table]] = []
        for current in lookups.values():
            self._add(snapshot, current)

    def write(self, folder: Path) -> tuple[Part, ...]:
        """Stores what is new, once. Returns all the parts that the manifest is to name."""
        return (*self._staying, *write_parts(folder, chain(*self._unwritten)))

    def _add(self, snapshot: Snapshot, current: LookupEntries) -> None:
        names = schema_of(current.reads).names
        stored_names = [f"{current.identity}:{name}" for name in names]
        parts = [part for part in snapshot.manifest.lookups if list(part.columns) == stored_names]
        stored = (read_part(snapshot.folder, part).rename_columns(names) for part in parts)
        remembered = current.with_rows(stored).latest()
        new = current.store.new_rows()
        for rows in new_entries(current, remembered):
            new.add(rows)
        if len(new):
            remembered = current.with_rows(chain(remembered.groups.parts(), new)).latest()
        self.entries[current.identity] = remembered
        # A large lookup has many parts even then.
        if len(parts) >= _MOST_PARTS + remembered.groups.nbytes // PART_BYTES:
            self._unwritten.append(_renamed(remembered.groups.parts(), stored_names))
        else:
            self._staying += parts
            self._unwritten.append(_renamed(new, stored_names))


def _renamed(tables: Iterable[pa.Table], names: list[str]) -> Iterator[pa.Table]:
    for rows in tables:
        yield rows.rename_columns(names)
