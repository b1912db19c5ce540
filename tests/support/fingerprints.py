"""A shop that lives each history twice: with fingerprints, and without."""

import csv
import json
from contextlib import suppress
from dataclasses import asdict, dataclass, field

import pytest

from support.faults import Crash
from support.workspace import Workspace
from syncline.tasks.run_modes import Undo
from syncline.tasks.step.extract import fingerprint_tracker
from syncline.tasks.step.opening import OpenedStep
from syncline.tasks.step.plan.baselines import Baselines
from syncline.tasks.step.source.remembered_sources import SourceReview

HEADER = "sku,name,price,day,maker"
ROWS = 30
JOB = """
parameters:
  suffix: {suffix}
steps:
  - source: {{connection: inbox, files: "feed*"{source}}}
    target: {{connection: shop, table: item}}
    fields:
      name: {name}
      price: {price}
      day: day
      maker_id: {{lookup: maker, match: {{code: maker}}, if_missing: {if_missing}}}
    {keys}
"""
PLAIN_JOB = {
    "suffix": "{default: a}",
    "source": "",
    "name": "name",
    "price": "price",
    "if_missing": "warn",
    "keys": "delete: {max_percent: 20}",
}


@dataclass
class Day:
    """What came of one run. Only `skipped` and `read_twice` may depend on fingerprints."""

    result: dict
    skipped: int = field(compare=False)
    read_twice: bool = field(compare=False)


class Shop:
    """A project and its tables, with all that its runs have led to."""

    def __init__(self, folder, database, patch):
        self.workspace = Workspace(folder)
        self.workspace.connect("shop", {"type": "sql", "url": database.url})
        self.database = database
        database.run(
            "DROP TABLE IF EXISTS item",
            "DROP TABLE IF EXISTS maker",
            "CREATE TABLE maker (id int PRIMARY KEY, code text)",
            "INSERT INTO maker VALUES (1, 'm1'), (2, 'm2')",
            "CREATE TABLE item (sku text PRIMARY KEY, name text CHECK (name <> 'refused'), price numeric(12, 3),"
            " day date, maker_id int)",
        )
        self.header = HEADER  # None: the lines are in their format already
        self.lines = [f"k{number},name {number},{1000 + number}.5,2026-01-13,m1" for number in range(ROWS)]
        self.second_file = []
        self.format = "csv"
        self.parameters = {}
        self.days = []
        self.last = None
        self.job = dict(PLAIN_JOB)
        self._skipped = 0
        self._read_twice = False
        self._memory = None
        self._watch(patch)

    def run(self, **options):
        self.workspace.job(JOB.format(**self.job))
        self._publish("feed", self.lines)
        if self.second_file:
            self._publish("feed2", self.second_file)
        self.run_as_it_is(**options)

    def run_as_it_is(self, **options):
        self._observe(lambda: self.workspace.run(parameters=self.parameters, **options))

    def undo(self):
        self.run(mode=Undo(self.last.run))

    def approve(self):
        if self.last.steps and self.last.steps[0].counts.held:
            self._observe(lambda: self.workspace.approve(self.last))

    def run_until_killed(self, owner, method):
        def crash(*_, **__):
            raise Crash

        with pytest.MonkeyPatch.context() as patch, suppress(Crash):
            patch.setattr(owner, method, crash)
            self.run()

    def _publish(self, stem, lines):
        lines = [self.header, *lines]
        if self.header is None:
            del lines[0]
        elif self.format == "jsonl":
            lines = map(json.dumps, csv.DictReader(lines, restkey="more"))
        elif self.format == "json":
            lines = [json.dumps(list(csv.DictReader(lines, restkey="more")), indent=1)]
        self.workspace.feed(*lines, name=f"{stem}.{self.format}")

    def _observe(self, run):
        self._skipped = 0
        self._read_twice = False
        self.last = run()
        result = {
            "rows": self.database.rows("item"),
            "status": self.last.status,
            "memory": self._memory,
            "rejects": self.workspace.rejects(self.last, "kind", "file", "line", "key", "field", "value", "reason"),
        }
        for step in self.last.steps:
            result["counts"] = asdict(step.counts)
            result["files"] = [(file.name, asdict(file.counts)) for file in step.files]
            result["notes"] = [(note.level, note.text) for note in step.notes]
            result["error"] = step.error
            if step.error:
                del result["memory"]  # nothing is stored
        self.days.append(Day(result, self._skipped, self._read_twice))

    def _watch(self, patch):
        read_unskipped = Baselines.read_unskipped
        without_skipping = OpenedStep.without_skipping
        as_json = SourceReview.as_json

        def counting(baselines, source, skipped):
            self._skipped = int(skipped.sum())
            read_unskipped(baselines, source, skipped)

        def noting(opened):
            self._skipped = 0
            self._read_twice = True
            return without_skipping(opened)

        def remembering(review):
            memory = as_json(review)
            self._memory = json.loads(json.dumps(memory))
            return memory

        patch.setattr(SourceReview, "as_json", remembering)
        patch.setattr(Baselines, "read_unskipped", counting)
        patch.setattr(OpenedStep, "without_skipping", noting)


@pytest.fixture
def both_ways(tmp_path):
    """Runs a history with fingerprints and without, and demands the same. Returns the days of the former."""

    def run(history, database):
        days = {}
        for enabled in (True, False):
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(fingerprint_tracker, "ENABLED", enabled)
                shop = Shop(tmp_path / str(enabled), database, patch)
                history(shop)
                days[enabled] = shop.days
        for number, (quick, plain) in enumerate(zip(days[True], days[False], strict=True)):
            assert quick.result == plain.result, f"run {number}"
        assert not any(day.skipped for day in days[False])
        return days[True]

    return run


def skipped(days):
    return [day.skipped for day in days]
