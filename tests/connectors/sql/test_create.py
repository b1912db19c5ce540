"""`create` makes a missing table from the step's fields."""

from datetime import UTC, datetime
from decimal import Decimal

import pytest
import sqlalchemy as sa

from support.workspace import counts

CREATE = "table: item, create: true"
VALUES = {
    "text": "😀 ",
    "text(3)": "007",
    "integer": "9007199254740993",
    "decimal": "0.000000001",
    "decimal(6,2)": "1.5",
    "float": "0.1",
    "boolean": "yes",
    "date": "2024-02-29",
    "datetime": "2024-02-29 10:30:00.000001",
    "time": "10:30:00.5",
    "uuid": "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11",
    "bytes": "\\x00ff",
    "zoned_datetime": "2024-02-29 10:30+02",
}


def tables(database):
    return sa.inspect(database.engine).get_table_names()


def test_a_created_table_holds_every_type_and_the_next_run_knows_it(workspace, shop):
    fields = ", ".join(f'c{n}: {{type: "{type}"}}' for n, type in enumerate(VALUES))
    if shop.kind == "mariadb":  # which has no column with a zone
        fields = fields.replace('"zoned_datetime"', '"zoned_datetime", timezone: UTC')
    workspace.step(f"key: [sku]\ndelete: {{max_percent: 50}}\nfields: {{sku: sku, {fields}}}", target=CREATE)
    header, values = ",".join(f"c{n}" for n in range(len(VALUES))), ",".join(VALUES.values())
    workspace.feed(f"sku,{header}", f"a,{values}", f"A,{values}")
    result = workspace.run()
    assert (result.error, counts(result)) == (None, {"added": 2})
    workspace.feed(f"sku,{header}", f"a,{values}")
    assert counts(workspace.run()) == {"unchanged": 1, "deleted": 1}
    assert shop.rows("item", "sku, c1, c2, c4, c5") == [("a", "007", 2**53 + 1, Decimal("1.5"), 0.1)]
    moment = datetime(2024, 2, 29, 8, 30)
    expected = {"sqlite": "2024-02-29 08:30:00+00:00", "mariadb": moment}.get(shop.kind, moment.replace(tzinfo=UTC))
    assert shop.rows("item", "c12") == [(expected,)]
    with pytest.raises(shop.engine.dialect.loaded_dbapi.IntegrityError):
        shop.run("INSERT INTO item (sku) VALUES ('a')")


def test_a_plan_creates_nothing(workspace, shop):
    workspace.step("key: [sku]", target=CREATE)
    workspace.feed("sku,qty", "a,1")
    assert counts(workspace.plan()[0]) == {"added": 1}
    assert tables(shop) == []


def test_a_missing_sqlite_file_is_made_by_the_run_and_not_by_the_plan(workspace):
    workspace.connect("shop", {"type": "sql", "url": "sqlite:///new.db"})
    workspace.step("key: [sku]", target=CREATE)
    workspace.feed("sku,qty", "a,1")
    assert counts(workspace.plan()[0]) == {"added": 1}
    assert not (workspace.folder / "new.db").exists()
    assert counts(workspace.run()) == {"added": 1}
    assert counts(workspace.run()) == {"unchanged": 1}


def test_a_dropped_table_is_made_and_filled_again(workspace, shop):
    workspace.step("key: [Item No]", target="table: '\"My Items\"', create: true")
    workspace.feed("Item No,50%", "a,1")
    for _ in range(2):
        assert counts(workspace.run()) == {"added": 1}
        assert shop.rows('"My Items"') == [("a", "1")]
        shop.run('DROP TABLE "My Items"')


def test_a_table_is_created_in_its_schema(workspace, postgres):
    postgres.run("CREATE SCHEMA sales")
    workspace.step("mode: append", target="table: sales.item, create: true")
    workspace.feed("sku", "a", "a")
    assert counts(workspace.run()) == {"added": 2}
    assert postgres.rows("sales.item") == [("a",), ("a",)]
