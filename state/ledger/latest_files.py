"""The files that a step has finished with most recently."""

from dataclasses import dataclass

import sqlalchemy as sa

from ..database.tables import FILES
from .runs import Ledger


@dataclass(frozen=True)
class FinishedFile:
    """A file as it was when a run delivered it."""

    run: str
    name: str
    checksum: str
    size: int
    modified: float
    taken: float  # when, in seconds since 1970


def latest_files(ledger: Ledger, job: str, step: str, limit: int) -> list[FinishedFile]:
    """Returns the files that the step has delivered, and that were moved if they were to be. The newest first."""
    latest = (
        sa.select(*FILES.c["run", "name", "checksum", "size", "modified", "taken"])
        .filter_by(job=job, step=step, outcome="delivered", settled=True)
        .order_by(FILES.c.taken.desc(), FILES.c.number.desc())
        .limit(limit)
    )
    return [FinishedFile(*row) for row in ledger.query(latest)]
