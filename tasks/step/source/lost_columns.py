"""Warnings about the columns that a step has loaded, and that its source no longer has.

A table has a column or it has not. A path of XML or JSON may be optional, so it counts as gone only where earlier
records make that unlikely.
"""

from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from difflib import get_close_matches

import pyarrow as pa

from ....definitions.names import loosely
from ....definitions.results import Note
from ....delta.arrays import mask
from ....delta.rows import absent

_FEW = 3  # one record with a path and one without say nothing yet
_MANY = 20  # so many records with an optional path, and then as many without, are no accident
_USUAL_SHARE = 0.9
_SIMILAR = 0.75
_KNOWN_NAMES = 1000
_LISTED = 5


@dataclass
class Presence:
    """How many records each file has, and how many of them lack each path. A service is one file without a name."""

    records: Counter[str | None] = field(default_factory=Counter)
    lacking: dict[str, Counter[str | None]] = field(default_factory=dict)

    def count(self, rows: pa.Table, paths: Collection[str], file: str | None) -> None:
        if not len(rows):
            return
        self.records[file] += len(rows)
        names = set(rows.schema.names)
        for path in paths:
            if absent(path) in names:
                self.lacking.setdefault(path, Counter())[file] += int(mask(rows[absent(path)]).sum())

    def count_skipped(self, records: int, lacking: Mapping[str, int], file: str | None) -> None:
        """Counts records that were not parsed. `lacking` is by path."""
        if records:
            self.records[file] += records
        for path, count in lacking.items():
            self.lacking.setdefault(path, Counter())[file] += count

    def having(self, path: str) -> dict[str | None, int]:
        """By file, how many records have the path."""
        lacking = self.lacking.get(path, Counter())
        return {file: records - lacking[file] for file, records in self.records.items()}


@dataclass(frozen=True)
class Loaded:
    """A column that a step has loaded. The counts matter only for a path, and stop at what is enough to judge it."""

    name: str
    had: int = 0  # the latest records that had it, if nearly all did
    missed: int = 0  # the records since, none of which had it
    is_optional: bool = False  # some records have had it, and others not
    successor: str | None = None  # a column that first came when this one went

    def is_expected_in(self, records: int) -> bool:
        """Whether it is unlikely that so many records lack the path by chance."""
        if self.is_optional:
            return min(self.had, records) >= _MANY
        return self.had + records >= _FEW


@dataclass(frozen=True)
class ColumnHistory:
    """What a step remembers of the columns of a source, or of the records nested in one."""

    loaded: Mapping[str, Loaded] = field(default_factory=dict)  # by the loose form of the name
    names: tuple[str, ...] = ()  # all that the source has had, loaded or not


@dataclass(frozen=True)
class ColumnsRead:
    """The columns of a source, or of the records nested in one, as one read has found them."""

    names: Collection[str]
    used: Collection[str]
    is_taken: Callable[[str], bool]  # whether a column of this name would be matched with a field
    presence: Presence | None = None  # None: every record has every column
    late: Collection[str] = ()  # paths that the first records lack


@dataclass(frozen=True)
class Comparison:
    """Compares one read with the earlier ones."""

    before: ColumnHistory
    read: ColumnsRead
    subject: str  # what a message calls the source
    optional: Collection[str] = ()  # the loose names of the paths that the job says may be absent
    is_redefined: bool = False  # the job selects other columns than it did

    def outcome(self) -> tuple[ColumnHistory, list[Note]]:
        """What to remember from now on, and the notes on what has gone."""
        if self.read.presence and not self.read.presence.records:
            return self.before, []
        used = {loosely(name): name for name in self.read.used}
        loaded = {}
        notes: list[Note] = []
        for key in dict.fromkeys([*self.before.loaded, *used]):
            known = self.before.loaded.get(key)
            if key in used and self._occurs(used[key]):
                column = self._present(used[key], known, notes)
            elif known:
                column = self._absent(known, key in used, notes)
            else:
                column = None
            if column:
                loaded[key] = column
        names = dict.fromkeys([*self.before.names, *self._names])
        return ColumnHistory(loaded, tuple(names)[:_KNOWN_NAMES]), notes

    @property
    def _names(self) -> list[str]:
        return [name for name in (*self.read.names, *self.read.late) if self._occurs(name)]

    def _occurs(self, name: str) -> bool:
        return self.read.presence is None or any(self.read.presence.having(name).values())

    def _present(self, name: str, known: Loaded | None, notes: list[Note]) -> Loaded:
        """What to remember of a column that this read has. Warns of a file in which no record has it."""
        presence = self.read.presence
        if presence is None:
            return Loaded(name, had=_MANY)
        having = presence.having(name)
        without = [file for file, count in having.items() if not count]
        had = sum(having.values())
        records = sum(presence.records[file] for file in having if file not in without)
        is_optional = had < records
        if known is None:
            is_optional |= bool(self.before.names) and name not in self.before.names
        else:
            is_optional |= known.is_optional
        # Files of one record each never show an optional path beside its absence.
        if max(presence.records.values()) == 1:
            is_optional |= bool(without or (known and known.missed))
        if had < _USUAL_SHARE * records:
            had = 0
        elif known and not known.missed:
            had += known.had
        column = Loaded(name, min(had, _MANY), is_optional=is_optional)
        lacking = [str(file) for file in without if column.is_expected_in(presence.records[file])]
        if lacking and loosely(name) not in self.optional:
            text = f"No record of {listed(lacking)} has '{name}', which the other files have."
            notes.append(Note("warning", f"{text} Have the files made alike. {self._remedy(name)}"))
        return column

    def _absent(self, known: Loaded, is_named: bool, notes: list[Note]) -> Loaded | None:
        """What to remember of a column that this read lacks: None once the step no longer wants it.

        A column `is_named` if the job itself reads it, and does not just match it by name.
        """
        read = self.read
        if not (is_named or read.is_taken(known.name)):
            return None
        if not is_named and any(_overlap(known.name, name, read.presence is not None) for name in self._names):
            return known  # in a late record, or below a null
        if self.is_redefined and not known.missed and not is_named:
            notes.append(Note("info", f"'{known.name}' is no longer loaded, since the job has changed."))
            return None
        records = read.presence.records.total() if read.presence else _MANY
        column = replace(known, missed=min(known.missed + records, _MANY), successor=self._successor(known))
        is_gone = not read.presence or column.successor or column.is_expected_in(column.missed)
        if is_gone and loosely(known.name) not in self.optional:
            text = f"'{known.name}' was loaded until now, and is gone from {self.subject}."
            if column.successor:
                text += f" It may have become '{column.successor}'."
            notes.append(Note("warning", f"{text} Have it put back. {self._remedy(known.name)}"))
        return column

    def _successor(self, known: Loaded) -> str | None:
        """The new column that a lost one may have been renamed to."""
        if known.successor in self._names:
            return known.successor
        new = {loosely(name): name for name in self._names if name not in self.before.names}
        if known.missed or len(self.before.names) >= _KNOWN_NAMES:
            return None
        similar = get_close_matches(loosely(known.name), new, n=1, cutoff=_SIMILAR)
        if similar:
            return new[similar[0]]
        if len(new) == 1 and not self.read.presence and set(new.values()).isdisjoint(self.read.used):
            return new.popitem()[1]
        return None

    def _remedy(self, name: str) -> str:
        if self.read.is_taken(name):
            remedy = "Or list under `fields` what is to be loaded from now on"
            if self.read.presence:
                remedy += ", with `if_absent: keep` on what is optional"
            return f"{remedy}."
        return "Or change the job where it names that path. If it is optional, set `if_absent: keep` where it is read."


def about_later_files(
    columns_by_file: Mapping[str, Collection[str]], is_taken: Callable[[str], bool]
) -> dict[str, Note]:
    """By column, a warning for each that would be loaded if the first file, which decides, had it too."""
    notes = {}
    first = next(iter(columns_by_file), "")
    known = set(map(loosely, columns_by_file.get(first, ())))
    for file, columns in columns_by_file.items():
        for name in columns:
            if loosely(name) not in known and is_taken(name):
                known.add(loosely(name))
                text = f"'{name}' of {file} is not loaded, since {first} has no such column. Have the files made alike."
                notes[name] = Note("warning", f"{text} Or list under `fields` what is to be loaded.")
    return notes


def listed(files: list[str]) -> str:
    """The first few names, for a message."""
    if len(files) > _LISTED:
        return f"{', '.join(files[:_LISTED])} and {len(files) - _LISTED:,} more"
    return ", ".join(files)


def _overlap(name: str, other: str, are_paths: bool) -> bool:
    """Whether the two are one column, or one path leads through the other."""
    shorter, longer = sorted((loosely(name), loosely(other)), key=len)
    return shorter == longer or (are_paths and longer.startswith((f"{shorter}.", f"{shorter}/")))
