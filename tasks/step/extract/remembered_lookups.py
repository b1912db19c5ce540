"""Keeps, in a step's snapshot, every entry that the lookups in its keys have had."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path

import pyarrow as pa

from ....delta.fields.former_keys import new_entries
from ....delta.fields.lookups import LookupEntries
from ....delta.shape import schema_of
from ....state.snapshots.snapshot import Snapshot
from ....state.storage.manifest import Part
from ....state.storage.parts import PART_BYTES, read_part, write_parts

_MOST_PARTS = 20  # of one lookup, beyond those that its size needs, before they are written anew


class RememberedLookups:
    """The stored entries, brought up to date with what the lookups hold now."""

    def __init__(self, snapshot: Snapshot, lookups: Mapping[str, LookupEntries]) -> None:
        self.entries: dict[str, LookupEntries] = {}
        self._staying: list[Part] = []
        self._unwritten: list[tuple[Iterable[pa.Table], list[str]]] = []  # rows, and the names to store them under
        for current in lookups.values():
            self._add(snapshot, current)

    def write(self, folder: Path) -> tuple[Part, ...]:
        """Stores what is new. Returns all the parts that the manifest is to name."""
        return (*self._staying, *write_parts(folder, self._unwritten_rows()))

    def _unwritten_rows(self) -> Iterator[pa.Table]:
        for tables, names in self._unwritten:
            for rows in tables:
                yield rows.rename_columns(names)

    def _add(self, snapshot: Snapshot, current: LookupEntries) -> None:
        names = schema_of(current.reads.columns).names
        stored_names = [f"{current.identity}:{name}" for name in names]
        parts = [part for part in snapshot.manifest.lookups if list(part.columns) == stored_names]
        stored = (read_part(snapshot.folder, part).rename_columns(names) for part in parts)
        remembered = current.with_rows(stored).latest()
        new = current.store.new_rows()
        new.extend(new_entries(current, remembered))
        if len(new):
            remembered = current.with_rows(chain(remembered.groups.parts(), new)).latest()
        self.entries[current.identity] = remembered
        if len(parts) < _MOST_PARTS + remembered.groups.nbytes // PART_BYTES:
            self._staying += parts
            self._unwritten.append((new, stored_names))
            return
        everything = current.store.new_rows()
        everything.extend(remembered.groups.parts())
        self._unwritten.append((everything, stored_names))
