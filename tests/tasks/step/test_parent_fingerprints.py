"""Fingerprints of parents with their children change no result: the same histories run with and without them."""

import json
import random
from dataclasses import asdict
from itertools import product

import pyarrow as pa
import pytest

from support.faults import SEED, size
from support.workspace import Workspace
from syncline.delta.row_bytes import row_bytes
from syncline.tasks.run_modes import Undo
from syncline.tasks.step.extract import fingerprint_tracker
from syncline.tasks.step.extract.unchanged_parents import UnchangedParents
from syncline.tasks.step.opening import OpenedStep

ORDERS = 30
TABLES = {
    "unit": "CREATE TABLE unit (id int PRIMARY KEY, name text)",
    "orders": "CREATE TABLE orders (code text PRIMARY KEY, total int)",
    "line": "CREATE TABLE line (code text REFERENCES orders, no int PRIMARY KEY, qty int CHECK (qty <> 13), unit int)",
    "tag": "CREATE TABLE tag (code text REFERENCES orders, tag text, PRIMARY KEY (code, tag))",
}
JOB = """
steps:
  - source: {{connection: inbox, files: orders.csv, types: {{total: integer}}}}
    target: {{connection: shop, table: orders}}
    fields: {{total: total}}
    duplicates: {duplicates}
    compare: {compare}
    delete: remove
    children:
      - table: line
        rows: {{files: lines.csv, match: {{code: code}}}}
        key: ["no"]
        fields: {{"no": "no", qty: {qty}, unit: {{lookup: unit, match: {{name: unit}}, if_missing: warn}}}}
        delete: {surplus}
      - table: tag
        rows: {{from: tags, split: "/"}}
        fields: {{tag: tags}}
"""
OPTIONS = {
    "duplicates": ["last", "first", "reject"],
    "compare": ["target", "snapshot"],
    "qty": ["{from: qty, if_empty: skip}", "qty", '{expr: "qty * 2"}'],
    "surplus": ["remove", "ignore"],
}


class Shop:
    """A project and its tables, with all that its runs have led to."""

    def __init__(self, folder, database, patch):
        self.workspace = Workspace(folder)
        self.workspace.connect("shop", {"type": "sql", "url": database.url})
        self.database = database
        database.run(f"DROP TABLE IF EXISTS {', '.join(TABLES)}", *TABLES.values(), "INSERT INTO unit VALUES (1, 'kg')")
        self.options = {name: values[0] for name, values in OPTIONS.items()}
        self.orders = [f"o{number},1,a/b" for number in range(ORDERS)]
        self.lines = [f"o{number % ORDERS},{number},1,kg" for number in range(3 * ORDERS)]
        self.days = []
        self.skipped = []  # for each run
        self.last = None
        count = UnchangedParents.count
        without_skipping = OpenedStep.without_skipping

        def counting(parents, skipped):
            self.skipped[-1] += len(skipped.records)
            count(parents, skipped)

        def starting_again(opened):
            self.skipped[-1] = 0
            return without_skipping(opened)

        patch.setattr(UnchangedParents, "count", counting)
        patch.setattr(OpenedStep, "without_skipping", starting_again)

    def run(self, **options):
        self.workspace.job(JOB.format(**self.options))
        self.workspace.feed("code,total,tags", *self.orders, name="orders.csv")
        self.workspace.feed("code,no,qty,unit", *self.lines, name="lines.csv")
        self.observe(lambda: self.workspace.run(**options))

    def observe(self, run):
        self.skipped.append(0)
        self.last = run()
        day = {name: self.database.rows(name) for name in TABLES}
        day["rejects"] = self.workspace.rejects(self.last, "kind", "file", "line", "key", "field", "value", "reason")
        for step in self.last.steps:
            day["counts"] = asdict(step.counts)
            day["files"] = [(file.name, asdict(file.counts)) for file in step.files]
            day["notes"] = " ".join(f"{note.level}: {note.text}" for note in step.notes)
            day["error"] = step.error
        self.days.append(day)


@pytest.fixture
def both_ways(tmp_path, postgres):
    """Runs a history with fingerprints and without, and demands the same. Returns the shop of the former."""

    def run(history):
        shops = {}
        for enabled in (True, False):
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(fingerprint_tracker, "ENABLED", enabled)
                shops[enabled] = Shop(tmp_path / str(enabled), postgres, patch)
                history(shops[enabled])
        for number, (quick, plain) in enumerate(zip(shops[True].days, shops[False].days, strict=True)):
            assert quick == plain, f"run {number}"
        assert not any(shops[False].skipped)
        return shops[True]

    return run


def test_only_parents_that_changed_or_whose_children_did_are_mapped(both_ways):
    def history(shop):
        shop.orders[5] = "o5,,a/b"
        shop.lines.append("o4,4,2,kg")
        shop.run()
        shop.orders[0] = "o0,1,a"
        shop.orders[5] = "o5,many,a/b"  # it is null once it is typed, as it was
        shop.lines[1] = "o2,1,1,kg"  # moves from o1
        shop.lines[3] = "stray,3,1,kg"
        shop.lines.reverse()  # which matters only to o4
        shop.orders.reverse()
        shop.run()

    shop = both_ways(history)
    assert shop.skipped == [0, ORDERS - 6]
    assert shop.days[1]["line"].count(("o4", 4, 1, 1)) == 1
    assert "No parent was read for 1 row of line" in shop.days[1]["notes"]
    assert shop.days[1]["counts"]["rejected"] == 1


def test_the_guard_counts_the_children_of_skipped_parents(both_ways):
    def history(shop):
        shop.run()
        del shop.lines[:15]
        shop.run()
        del shop.lines[15:30]
        shop.lines[:15] = shop.lines[:5]
        shop.run()

    shop = both_ways(history)
    assert shop.skipped[1] == ORDERS - 15
    assert [day["counts"]["held"] for day in shop.days] == [0, 0, 25]


def test_a_child_that_a_skipped_parent_has_is_not_removed_from_another(both_ways):
    def history(shop):
        shop.options["compare"] = "snapshot"
        shop.run()
        shop.database.run("UPDATE line SET code = 'o1' WHERE no = 0")
        shop.orders[1] = "o1,2,a/b"
        shop.run()

    shop = both_ways(history)
    assert shop.skipped[1] == ORDERS - 1
    assert len(shop.days[1]["line"]) == 3 * ORDERS


def test_an_orphan_that_looks_like_a_known_parents_child_rejects_it(both_ways):
    def history(shop):
        shop.run()
        shop.lines.append("O7,1000,1,kg")
        shop.run()
        shop.run()

    shop = both_ways(history)
    assert shop.skipped == [0, 0, ORDERS - 1]
    assert [day["counts"]["rejected"] for day in shop.days] == [0, 1, 1]


def test_a_childs_lookup_or_clock_is_not_skipped_over(both_ways):
    def history(shop):
        shop.run()
        shop.database.run("UPDATE unit SET id = 2")
        shop.run()
        shop.options["qty"] = "{expr: \"(current_date > DATE '2000-01-01')::int\"}"
        shop.run()
        shop.run()

    shop = both_ways(history)
    assert shop.skipped == [0, 0, 0, 0]
    assert shop.days[1]["counts"]["changed"] == ORDERS


def test_children_that_are_nested_in_json(both_ways):
    def history(shop):
        shop.workspace.step(
            "children: [{table: line, rows: {from: lines}, key: ['no']}]",
            source="connection: inbox, files: orders.jsonl",
            target="table: orders",
        )
        orders = [{"code": f"o{number}", "lines": [{"no": number, "qty": 1}]} for number in range(ORDERS)]
        for changes in ({}, {0: {}, 1: {"lines": []}, 2: {"lines": [{"no": 2, "qty": 5}]}}, {}):
            for number, lines in changes.items():
                orders[number] = {"code": f"o{number}", **lines}
            blank_lines = [""] * len(shop.days)  # so that each record is on another line
            shop.workspace.feed(*blank_lines, *map(json.dumps, orders), name="orders.jsonl")
            shop.observe(shop.workspace.run)

    shop = both_ways(history)
    assert shop.days[-1]["line"][:2] == [("o0", 0, 1, None), ("o10", 10, 1, None)]
    assert shop.skipped[-1] == ORDERS - 1


def random_event(shop, generator):
    line = generator.randrange(len(shop.lines))
    code, no, qty, unit = shop.lines[line].split(",")
    other = f"o{generator.randrange(ORDERS)}"
    fresh = generator.randrange(1000, 100_000)
    new_lines = [
        [f"{code},{no},{generator.choice(['', 'many', 13, 2, 3])},{unit}"],
        [f"{code},{no},{qty},{generator.choice(['kg', 'lb'])}"],
        [f"{other},{no},{qty},{unit}"],
        [shop.lines[line], f"{code},{no},7,{unit}"],
        [shop.lines[line], f"{generator.choice([other, other.upper(), 'stray', ''])},{fresh},1,kg"],
        [],
    ]
    event = generator.randrange(16)
    if event < 8:
        shop.lines[line : line + 1] = generator.choice(new_lines)
    elif event == 8:
        generator.shuffle(shop.lines)
    elif event == 9:
        del shop.lines[: len(shop.lines) // 3]
    elif event == 10:
        shop.orders[generator.randrange(len(shop.orders))] = f"{other},{generator.choice(['', 'x', 2])},b/c"
    elif event == 11:
        name = generator.choice(list(OPTIONS))
        shop.options[name] = generator.choice(OPTIONS[name])
    elif event == 12:
        edits = [f"UPDATE line SET qty = 99 WHERE no = {no}", f"UPDATE orders SET total = 99 WHERE code = '{other}'"]
        shop.database.run(generator.choice(edits))
    elif event == 13:
        shop.run(mode=Undo(shop.last.run))
    elif shop.last.counts.held:
        shop.observe(lambda: shop.workspace.approve(shop.last))


@pytest.mark.parametrize("number", range(size(1, 30)))
def test_random_histories(both_ways, number):
    def history(shop):
        generator = random.Random(f"{SEED}/{number}")
        shop.run()
        shop.run()
        for _ in range(size(6, 15)):
            random_event(shop, generator)
            random_event(shop, generator)
            shop.run()

    assert any(both_ways(history).skipped)


def test_rows_that_differ_have_other_bytes():
    cells = [None, "", "a", "ÿ", "a,a"]
    lists = [None, [], [None], [{"x": None}], [{"x": ""}], [{"x": ""}, {"x": ""}], [{"x": "a"}]]
    rows = [dict(zip("abc", values, strict=True)) for values in product(cells, lists, cells)]
    assert len(set(row_bytes(pa.Table.from_pylist(rows)).to_pylist())) == len(rows)


@pytest.mark.parametrize("values", [[[], None], [{}, None], [[{}], [{}, {}]], [[[1], []], [[], [1]]]])
def test_empty_lists_and_records_have_bytes(values):
    rows = pa.table({"a": values})
    assert len(set(row_bytes(rows).to_pylist())) == 2
    assert not len(row_bytes(rows.slice(0, 0)))
