"""Random histories of payments that must each arrive one time, under `mode: once` and `mode: append`.

The target books a payment and forgets it. A person looks in the books whenever a run asks, and answers truthfully.
"""

import re
import shutil
from collections import Counter
from pprint import pformat

import pytest

from support.faults import SEED, size, whole_only
from support.histories import History
from support.http_server import DROP, Said
from support.sending import back_up, resolve, restore

pytest_plugins = ["support.faults"]

JOB = """
steps:
  - name: {step}
    source: {{connection: {source}, files: "pay*.csv", if_missing: ignore, {reading}}}
    target: {{connection: {target}, {where}}}
    fields: {{ref: ref, amount: amount}}
    {mode}
    {chunking}
"""
MODES = {"once": "mode: once\n    key: ref", "append": "mode: append"}
ALL_FILES, ARCHIVED, READ_ONCE = "multiple: combine", "multiple: each, archive: done", "multiple: each, once: true"


class Table:
    """An interface table, which its application empties."""

    where = "table: payment"

    def __init__(self, database):
        self.database = database
        self.booked = []
        database.run("CREATE TABLE payment (ref VARCHAR(9), amount INTEGER)")

    def books(self):
        self.booked += [ref for (ref,) in self.database.rows("payment", "ref")]
        self.database.run("DELETE FROM payment")
        return self.booked


class Service:
    """It fails now and then, before or after it has booked a payment."""

    where = "path: /v1/payments"

    def __init__(self):
        self.booked = []
        self.faults = []

    def __call__(self, asked):
        fault = self.faults.pop(0) if self.faults else None
        if fault in (None, "loses the reply"):
            self.booked.append(asked.json["ref"])
        return {None: {}, "refuses": Said(403)}.get(fault, DROP)

    def books(self):
        return self.booked


class Payments(History):
    def __init__(self, workspace, target, mode, reading, seed, tally):
        super().__init__(workspace, seed, tally)
        self.target = target
        in_chunks = isinstance(target, Table) and self.random.random() < 0.5
        self.options = {
            "mode": MODES[mode],
            "reading": reading,
            "where": target.where,
            "chunking": "chunking: {size: 2, commit: chunk}" if in_chunks else "chunking: {threads: 1}",
        }
        self.places = {}  # by its reference, each payment's file and line
        self.names_by_place = mode == "append"
        self.write_job()
        self.new_file()

    def job_text(self):
        return JOB.format(**self.names, **self.options)

    def new_file(self):
        name = f"pay{len(self.places):03}.csv"
        refs = [f"p{len(self.places) + number}" for number in range(self.random.randint(2, 5))]
        self.places |= {ref: (name, line) for line, ref in enumerate(refs, 2)}
        self.workspace.feed("ref,amount", *(f"{ref},5" for ref in refs), name=name)
        if isinstance(self.target, Service) and self.random.random() < 0.4:
            self.target.faults = [None, self.random.choice(["refuses", "loses the reply", "loses the request"])]
        self.run()

    def new_address(self):
        if isinstance(self.target, Service):
            self.options["where"] = f"path: /v{len(self.story) + 1}/payments"
            self.write_job()
            self.settle()

    def lose_the_ledger(self):
        self.lose("*/*/ledger*")
        self.settle()

    def lose_the_snapshots(self):
        self.lose(self.random.choice(["*/*/targets", "**/manifest.json", "*/*/targets/**/*.arrow"]))
        self.settle()

    def restore_an_old_copy(self):
        shutil.rmtree(self.workspace.folder / "backup", ignore_errors=True)
        self.settle()
        back_up(self.workspace)
        self.new_file()
        restore(self.workspace, self.random.choice(["ledger", "targets"]))
        self.tally["states lost or damaged"] += 1
        self.settle()

    def run(self, may_fail=True):
        result = self.command(may_fail)
        self.tally["runs"] += 1
        twice = [ref for ref, count in Counter(self.target.books()).items() if count > 1]
        assert not twice
        return result

    def settle(self):
        """Runs until nothing is asked. Then the target has every payment."""
        for _ in range(12):
            result = self.run(may_fail=False)
            said = " ".join([result.error or "", *(note.text for step in result.steps for note in step.notes)])
            if "syncline resolve" in said:
                self.answer(said)
            elif result.status != "failed" and not result.counts.rejected:
                assert sorted(self.target.books()) == sorted(self.places)
                return
        raise AssertionError("the job never settles")

    def answer(self, said):
        self.tally["questions answered"] += 1
        job, books = self.names["job"], self.target.books()
        by_name = {self.name_of(ref): ref for ref in self.places}
        doubted = re.search(r"Nobody knows whether the target has [^(]*\((.*?)(, …)?\)", said)
        if doubted and "Nothing is sent until" not in said:
            for name in doubted[1].split(", "):
                assert resolve(self.workspace, f"{job} {name} --{'sent' if by_name[name] in books else 'resend'}") == 0
            return
        missing = " ".join(f"--except {name}" for name, ref in by_name.items() if ref not in books)
        self.story.append(f"resolve --all --sent {missing}")
        assert resolve(self.workspace, f"{job} --all --sent {missing}") == 0

    def name_of(self, ref):
        file, line = self.places[ref]
        return f"{file}:{line}" if self.names_by_place else ref


@pytest.mark.parametrize("history", range(size(1, 10)))
@pytest.mark.parametrize(
    ("mode", "reading"),
    [("once", ALL_FILES), ("once", ARCHIVED), ("append", ARCHIVED), ("append", READ_ONCE)],
    ids=["once", "once from a queue", "append from a queue", "append from files that stay"],
)
@pytest.mark.parametrize("kind", ["sqlite", "postgres", "http", pytest.param("mariadb", marks=whole_only)])
def test_nothing_arrives_twice_and_everything_arrives(
    workspace, new_database, web, kind, mode, reading, history, tally, request
):
    if kind == "http":
        target = Service()
        workspace.connect("shop", {"type": "http", "url": web(target).url, "retries": 0})
    else:
        target = Table(new_database(kind, "shop"))
    payments = Payments(workspace, target, mode, reading, f"{SEED} {request.node.name}", tally)
    weights = {
        payments.new_file: 8,
        payments.run: 1,
        payments.settle: 2,
        payments.rename: 3,
        payments.new_address: 1,
        payments.lose_the_ledger: 1,
        payments.lose_the_snapshots: 1,
        payments.restore_an_old_copy: 1,
    }
    try:
        payments.live(size(10, 25), weights)
        payments.settle()
    finally:
        print(pformat((payments.options, payments.story), width=200))
