"""Runs that are recorded in a ledger without being run, and a ledger that has grown old."""

from datetime import UTC, datetime, timedelta
from uuid import uuid4

import pytest

from syncline.definitions.project import load_project
from syncline.definitions.results import Counts, FileResult, RunResult, StepResult
from syncline.state.database.tables import DETAILS, RUNS
from syncline.state.ledger import Ledger
from syncline.state.ledger.run_filter import stamp


@pytest.fixture(params=["local", "shared"])
def ledger(request, workspace):
    if request.param == "shared":
        request.getfixturevalue("share_state")()
    return Ledger(load_project(workspace.folder))


def record(ledger, when, job="job", status="success", seconds=2, files=(), command="run", id=None, **numbers):
    """`when` is a local time. A run that is `running` is left open."""
    start = datetime.fromisoformat(when)
    started, ended, counts = stamp(start), stamp(start + timedelta(seconds=seconds)), Counts(**numbers)
    step = StepResult("item", "success", counts, files=tuple(FileResult(n, counts, started, ended) for n in files))
    run = RunResult(id or str(uuid4()), job, status, steps=(step,), command=command, started=started, ended=ended)
    ledger.begin(run)
    ledger.record_step(run.run, 0, step, {})
    if status != "running":
        ledger.finish(run)
    return run


def backdate(ledger, run, days):
    moment = datetime.now(UTC) - timedelta(days=days)
    with ledger.transaction() as connection:
        day = moment.astimezone().date().isoformat()
        connection.execute(RUNS.update().filter_by(id=run.run).values(started=stamp(moment), day=day))
        connection.execute(DETAILS.update().filter_by(run=run.run).values(started=stamp(moment)))
