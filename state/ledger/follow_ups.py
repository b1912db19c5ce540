"""The `then` operations that are still to follow a job's runs, so that none is lost with a run that is killed."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass

import sqlalchemy as sa

from ..database.tables import FOLLOW_UPS
from .runs import Ledger


@dataclass(frozen=True)
class PendingFollowUp:
    """A `then` operation that is not done yet."""

    job: str
    operation: str
    parameters: str  # the run's, as JSON
    run: str
    status: str | None  # the one that made it due. None: the run may have delivered rows, and nothing followed yet


def pending_follow_ups(ledger: Ledger, job: str) -> list[PendingFollowUp]:
    """Returns a job's pending follow-ups."""
    pending = sa.select(FOLLOW_UPS).filter_by(job=job).order_by(FOLLOW_UPS.c.operation, FOLLOW_UPS.c.parameters)
    return [PendingFollowUp(*row) for row in ledger.query(pending)]


def replace_follow_ups(ledger: Ledger, job: str, pending: Iterable[PendingFollowUp]) -> None:
    """Makes these the job's only pending follow-ups. The caller holds the job's lock."""
    with ledger.transaction() as connection:
        connection.execute(FOLLOW_UPS.delete().filter_by(job=job))
        for follow_up in pending:
            connection.execute(FOLLOW_UPS.insert(), asdict(follow_up))


def remove_follow_ups(ledger: Ledger, done: Iterable[PendingFollowUp]) -> None:
    """Removes follow-ups that are done. One that a later run has made due again has that run's id, and stays."""
    for follow_up in done:
        same = FOLLOW_UPS.delete().filter_by(
            job=follow_up.job, operation=follow_up.operation, parameters=follow_up.parameters, run=follow_up.run
        )
        with ledger.transaction() as connection:
            connection.execute(same)
