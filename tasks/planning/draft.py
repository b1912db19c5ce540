"""A plan while it is being built."""

from collections.abc import Callable
from dataclasses import dataclass

from ...definitions.results import Counts, Note
from ..spool import Spool


@dataclass
class Draft:
    """The planner fills it, and the guard then moves rows from its writes to `held`."""

    new_spool: Callable[..., Spool]  # takes `by_key`
    counts: Counts  # without `deleted` and `held`
    notes: list[Note]

    def __post_init__(self) -> None:
        self.adds = self.new_spool()
        self.changes = self.new_spool()
        self.deletes = self.new_spool()
        self.held = self.new_spool()
        self.learned = self.new_spool()
        self.rejects = self.new_spool()

    def tell(self, text: str) -> None:
        self.notes.append(Note("info", text))

    def warn(self, text: str) -> None:
        self.notes.append(Note("warning", text))
