"""`incremental` between two PostgreSQL databases, while the source is being written and runs are killed."""

import random
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from datetime import datetime, timedelta
from itertools import count
from threading import Event

import pytest

from support.faults import SEED, Crash, failing_write, size
from support.workspace import notes
from syncline.tasks.run_modes import CompleteSync

pytest_plugins = ["support.faults"]

ROWS = 300
START = datetime(2024, 1, 1)
OVERLAP = timedelta(minutes=10)


class Writer:
    """An application. Each of its changes gives a row a value that none has had."""

    def __init__(self, erp, seed):
        self._erp = erp
        self._dice = random.Random(seed)
        self._now = START
        self._numbers = count(ROWS + 1)
        self.hidden = set()  # the rows whose last change a cursor need not see
        self.kinds = [
            self._update,
            self._update,
            self._insert,
            self._delete,
            self._clear_the_time,
            self._leave_the_time,
            self._set_the_clock_back,
            self._commit_late,
        ]

    @contextmanager
    def running(self):
        stop = Event()

        def write():
            while not stop.wait(0.003):
                self._dice.choice(self.kinds)()

        with ThreadPoolExecutor(1) as pool:
            writing = pool.submit(write)
            try:
                yield
            finally:
                stop.set()
        writing.result()

    def _change(self, time, is_hidden, other_than=None):
        """Returns a row, and the statement that changes it."""
        id = self._dice.choice([id for id in range(1, ROWS + 1) if id != other_than])
        if is_hidden:
            self.hidden.add(id)
        else:
            self.hidden.discard(id)
        return id, f"UPDATE part SET qty = {next(self._numbers)}, changed = {time} WHERE id = {id}"

    def _update(self):
        self._now += timedelta(minutes=self._dice.choice([0, 0, 1]))  # so that many share the cursor's own time
        self._erp.run(self._change(f"'{self._now}'", is_hidden=False)[1])

    def _insert(self):
        number = next(self._numbers)
        self._erp.run(f"INSERT INTO part VALUES ({number}, {number}, '{self._now}')")

    def _delete(self):
        self._erp.run(f"DELETE FROM part WHERE id = (SELECT min(id) FROM part WHERE id > {ROWS})")

    def _clear_the_time(self):
        self._erp.run(self._change("NULL", is_hidden=False)[1])

    def _leave_the_time(self):
        self._erp.run(self._change("changed", is_hidden=True)[1])

    def _set_the_clock_back(self):
        self._erp.run(self._change(f"'{self._now - 6 * OVERLAP}'", is_hidden=True)[1])

    def _commit_late(self):
        id, statement = self._change(f"'{self._now}'", is_hidden=True)
        with closing(self._erp.engine.raw_connection()) as late:
            late.cursor().execute(f"BEGIN; {statement}")
            self._now += 2 * OVERLAP
            self._erp.run(self._change(f"'{self._now}'", is_hidden=False, other_than=id)[1])
            late.cursor().execute("SELECT pg_sleep(0.02); COMMIT")


def missed_by(result):
    (said,) = re.findall(r"The cursor had missed (\w+) change", notes(result))
    return 0 if said == "no" else int(said)


@pytest.mark.parametrize("seed", range(size(1, 20)))
def test_a_complete_read_ends_alike_and_counts_what_was_missed(workspace, new_database, postgres, seed, tally):
    erp = new_database("postgres", "erp")
    erp.run(
        "CREATE TABLE part (id int PRIMARY KEY, qty int, changed timestamp)",
        f"INSERT INTO part SELECT n, n, timestamp '{START}' - n * interval '1 hour' FROM generate_series(1, {ROWS}) n",
    )
    postgres.run("CREATE TABLE item (id int PRIMARY KEY, qty int)")
    workspace.step("delete: {max_percent: 100}", source="connection: erp, table: part, incremental: {column: changed}")
    workspace.run()
    writer = Writer(erp, f"{SEED} {seed}")
    dice = random.Random(f"{SEED} {seed}")

    def differing():
        return {id for id, _ in set(erp.rows("part", "id, qty")) ^ set(postgres.rows("item"))}

    for _ in range(size(2, 5)):
        with writer.running():
            with failing_write(dice.randrange(2, 8)) as failed, suppress(Crash):
                workspace.run()
            tally["kills"] += bool(failed)
            for _ in range(2):
                assert workspace.run().error is None
        for write in writer.kinds:
            write()
        assert "The cursor is" in notes(workspace.run())
        missed = differing()
        assert missed <= writer.hidden

        complete = workspace.run(mode=CompleteSync())
        assert (missed_by(complete), differing()) == (len(missed), set())
        tally["missed changes"] += len(missed)
        writer.hidden.clear()
    assert tally["kills"] and tally["missed changes"]
