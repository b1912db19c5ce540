"""Tables and queries as sources."""

import json
import shutil
from contextlib import closing
from decimal import Decimal

import pytest

from support.workspace import Database, counts, public_data
from syncline.tasks.step.bind import child_sources

HOSTILE = "x' OR '1'='1' -- \\' %s :item ?"


@pytest.fixture(params=["sqlite", "postgres", "mariadb", "general"])
def erp(request, new_database, sqlite):
    database = new_database(request.param, "erp")
    database.run(
        "CREATE TABLE part (sku VARCHAR(50) PRIMARY KEY, name VARCHAR(50), company INTEGER)",
        "INSERT INTO part VALUES ('a', '', 1), ('b', NULL, 1), ('', '50%', 2)",
    )
    sqlite.run("CREATE TABLE item (sku TEXT PRIMARY KEY, name TEXT)")
    return database


def query(sql):
    return f"connection: erp, query: {json.dumps(sql)}"


def with_parameters(workspace, parameters):
    job = workspace.folder / "jobs/job.yaml"
    job.write_text(f"parameters: {json.dumps(parameters)}\n{job.read_text()}")


@pytest.mark.parametrize(
    "source",
    [
        "connection: erp, table: part",
        "connection: erp, select: 'p.sku, p.name', from: part p, where: p.company < 3 or p.name like '%'",
        query("WITH p AS (SELECT * FROM part) SELECT sku, name FROM p ORDER BY sku; -- all of them\n"),
    ],
    ids=["table", "select", "query"],
)
def test_empty_text_and_null_stay_apart(workspace, erp, sqlite, source):
    workspace.step(source=source)
    assert workspace.run().error is None
    assert sqlite.rows("item") == [("", "50%"), ("a", ""), ("b", None)]


@pytest.mark.parametrize("rows", ["connection: erp, table: part", query("SELECT * FROM part -- all")])
def test_narrow_applies_only_with_its_parameter_and_deletes_nothing(workspace, erp, sqlite, rows):
    workspace.configure(settings={"company": 1})
    workspace.step(
        "delete: {max_percent: 100}", source=f"{rows}, where: 'company = :company', narrow: {{item: 'sku = :item'}}"
    )
    with_parameters(workspace, {"item": "text"})
    assert counts(workspace.run()) == {"added": 2}
    erp.run("UPDATE part SET name = 'new'")
    assert counts(workspace.run(parameters={"item": HOSTILE})) == {}
    assert counts(workspace.run(parameters={"item": "b"})) == {"changed": 1}
    assert sqlite.rows("item") == [("a", ""), ("b", "new")]


def test_parameters_and_settings_stay_data_and_quoted_colons_stay_text(workspace, erp, sqlite):
    workspace.configure(settings={"label": HOSTILE})
    cast = "::text" if erp.is_postgres else ""
    workspace.step(
        source=query(
            f"SELECT :item{cast} AS sku, ':item 5% ?' AS name /* :nothing's */ UNION ALL -- :nor this?\n"
            f"SELECT '12:30 \\:a', :label{cast}".replace("\\", "\\\\" if erp.kind == "mariadb" else "\\")
        )
    )
    with_parameters(workspace, {"item": "text"})
    assert workspace.run(parameters={"item": HOSTILE}).error is None
    assert sqlite.rows("item") == [("12:30 \\:a", HOSTILE), (HOSTILE, ":item 5% ?")]


def test_each_type_of_parameter_compares_as_its_type(workspace, erp, sqlite):
    moment = "DATETIME" if erp.kind == "mariadb" else "TIMESTAMP"
    erp.run(
        f"CREATE TABLE fact (sku TEXT, n BIGINT, price NUMERIC(6, 2), ok BOOLEAN, day DATE, moment {moment})",
        "INSERT INTO fact VALUES ('007', 9007199254740993, 0.1, TRUE, '2024-02-29', '2024-02-29 10:30:00'),"
        "('7', 9007199254740992, 0.2, FALSE, '2999-01-01', '2024-02-29 10:30:01')",
    )
    cases = {
        "sku = :text": "007",
        "n = :integer": "9007199254740993",
        "price * 2 = :decimal": "0.20",
        "ok = :boolean": "yes",
        "day = :date": "2024-02-29",
        "moment = :datetime": "2024-02-29 10:30",
        "day < :relative_date": "-7",
    }
    given = {condition.partition(":")[2]: value for condition, value in cases.items()}
    selects = (f"SELECT '{n}' AS sku, sku AS name FROM fact WHERE {condition}" for n, condition in enumerate(cases))
    workspace.step(source=query(" UNION ALL ".join(selects)))
    with_parameters(workspace, {type: type for type in given})
    assert workspace.run(parameters=given).error is None
    assert sqlite.rows("item") == [(str(n), "007") for n in range(len(cases))]


def test_a_parameter_without_a_value_is_null_and_a_negative_one_is_a_number(workspace, erp, sqlite):
    workspace.step(source=query("SELECT sku, name FROM part WHERE (:item IS NULL OR sku = :item) AND company-:n = 3"))
    with_parameters(workspace, {"item": "text", "n": "integer"})
    assert workspace.run(parameters={"n": "-1"}).error is None
    assert sqlite.rows("item") == [("", "50%")]


def test_a_source_that_fails_midway_deletes_nothing(workspace, erp, sqlite):
    erp.run("INSERT INTO part VALUES " + ", ".join(f"('k{n:03}', 'x', 1)" for n in range(300)))
    overflows = "abs(-9223372036854775807 - CASE WHEN company = 9 THEN 1 ELSE 0 END) > 0"
    workspace.step("delete: {max_percent: 100}", source=f"connection: erp, table: part, where: {overflows}")
    assert counts(workspace.run()) == {"added": 303}
    erp.run("UPDATE part SET company = 9 WHERE sku = 'k290'")
    result = workspace.run()
    assert (result.status, "cannot read the source" in result.error) == ("failed", True)
    assert sqlite.query("SELECT count(*) FROM item") == [(303,)]


@pytest.mark.parametrize(
    "sql",
    [
        "DELETE FROM part RETURNING sku, name",
        "SELECT sku, name FROM part; DELETE FROM part; COMMIT",
        "DROP TABLE part",
        "WITH gone AS (DELETE FROM part RETURNING sku, name) SELECT * FROM gone",
    ],
)
def test_a_source_query_cannot_write(workspace, erp, sql):
    workspace.step(source=query(sql))
    assert "cannot read the source" in workspace.run().error
    assert erp.rows("part", "sku") == [("",), ("a",), ("b",)]


def test_mistakes_in_a_source_are_named(workspace, erp):
    for source, words in (
        ("connection: erp, table: parts", "'part'"),
        (query("SELECT sku, nmae FROM part"), "nmae"),
        (query("SELECT sku, name, name FROM part"), "two columns named 'name'"),
    ):
        workspace.step(source=source)
        assert words in workspace.run().error


def test_a_column_that_starts_with_many_nulls_keeps_its_values(workspace, erp, sqlite):
    erp.run("INSERT INTO part VALUES " + ", ".join(f"('k{n:03}', 'x', NULL)" for n in range(300)))
    workspace.step(
        "fields: {sku: sku, name: {expr: company + 1}}",
        source=query("SELECT sku, company FROM part ORDER BY coalesce(company, 0)"),
    )
    assert workspace.run().error is None
    assert sqlite.query("SELECT * FROM item WHERE name IS NOT NULL ORDER BY sku") == [("", "3"), ("a", "2"), ("b", "2")]


@pytest.mark.parametrize(
    ("kind", "value"),
    [("postgres", "'infinity'"), ("general", "'infinity'"), ("mariadb", "'0000-00-00'"), ("sqlite", "'soon'")],
)
def test_a_source_value_that_is_no_real_date_rejects_only_its_row(workspace, new_database, sqlite, kind, value):
    new_database(kind, "erp").run(
        "CREATE TABLE part (id INTEGER, day DATE)", f"INSERT INTO part VALUES (1, '2024-02-29'), (2, {value})"
    )
    sqlite.run("CREATE TABLE item (id INTEGER PRIMARY KEY, day DATE)")
    workspace.step(source="connection: erp, table: part")
    assert counts(workspace.run()) == {"added": 1, "rejected": 1}
    assert sqlite.rows("item") == [(1, "2024-02-29")]


def test_chinook_tracks_go_from_sqlite_to_postgres(workspace, postgres, tmp_path):
    url = f"sqlite:///{shutil.copyfile(public_data('chinook') / 'Chinook_Sqlite.sqlite', tmp_path / 'chinook.db')}"
    workspace.connect("erp", {"type": "sql", "url": url})
    workspace.step("key: [TrackId]", source="connection: erp, table: Track", target="table: track, create: true")
    assert counts(workspace.run()) == {"added": 3503}
    with closing(Database("sqlite", url)) as chinook:
        assert postgres.rows("track") == [(*row, Decimal(str(price))) for *row, price in chinook.rows("Track")]
    assert counts(workspace.run()) == {"unchanged": 3503}
    shutil.rmtree(workspace.folder / ".syncline")
    assert counts(workspace.run()) == {"unchanged": 3503}


def test_a_parent_that_is_saved_after_the_children_were_read_waits_for_the_next_run(workspace, shop, monkeypatch):
    shop.run(
        *(f"CREATE TABLE {name} (id INT PRIMARY KEY, note VARCHAR(9))" for name in ("web_order", "item")),
        "CREATE TABLE web_line (order_id INT, n INT)",
        "CREATE TABLE line (item_id INT, n INT, PRIMARY KEY (item_id, n), FOREIGN KEY (item_id) REFERENCES item (id))",
        "INSERT INTO web_order VALUES (1, '007')",
        "INSERT INTO web_line VALUES (1, 1)",
    )
    real = child_sources._read_with_flaws

    def then_save_an_order(*arguments):
        flawed = real(*arguments)
        shop.run("INSERT INTO web_order VALUES (2, 'late')", "INSERT INTO web_line VALUES (2, 1)")
        return flawed

    monkeypatch.setattr(child_sources, "_read_with_flaws", then_save_an_order)
    children = "children: [{table: line, rows: {table: web_line, match: {order_id: id}}, fields: {n: n}}]"
    workspace.step(children, source="connection: shop, table: web_order")
    assert (workspace.run().status, shop.rows("item"), shop.rows("line")) == ("success", [(1, "007")], [(1, 1)])
