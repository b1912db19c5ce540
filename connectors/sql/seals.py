"""What a writer needs of a table's seal, whichever database it is in.

A seal proves that nobody else has written a table between two runs. `Database.survey` takes it, and a `Seal` works
out the one that a run's own writes leave.
"""

from abc import ABC, abstractmethod

import pyarrow as pa

from .table import Table


class Seal(ABC):
    """Follows one transaction's writes to a surveyed table, and gives the table's next seal."""

    # SQL that is true of a row `t` only if nobody has written it since the survey. None where no row tells that.
    surveyed: str | None = None

    def is_only_writer(self) -> bool:
        """Whether nobody else has written since the survey, or can until the commit. Ask within the transaction."""
        return False

    def replaced(self, rows: pa.Table) -> None:  # noqa: B027
        """Takes in rows that were changed or deleted."""

    def wrote(self, rows: pa.Table) -> None:  # noqa: B027
        """Takes in rows that were added or changed, with the values that the snapshot gets."""

    def count_children(self, table: Table, replaced: int, written: int) -> None:  # noqa: B027
        """Takes in how many rows of a child table were replaced and written."""

    @abstractmethod
    def commit(self) -> str | None:
        """Commits the writer's transaction. Returns the new seal, or None if there is none."""

    def close(self) -> None:  # noqa: B027
        """Ends whatever it has started in the background."""
