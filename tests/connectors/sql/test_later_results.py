"""An error that comes behind a row count or a result set is not lost."""

import sqlite3

import pytest
from sqlalchemy.dialects import registry
from sqlalchemy.dialects.sqlite.pysqlite import SQLiteDialect_pysqlite

from support.workspace import counts


class BatchCursor(sqlite3.Cursor):
    """Takes THEN between statements, and gives each one's result or error on `nextset`, as ODBC does in a batch."""

    def execute(self, sql, parameters=()):
        self._statements = sql.split(" THEN ")
        self._parameters = list(parameters)
        self.nextset()

    def nextset(self):
        if not getattr(self, "_statements", None):
            return False
        sql = self._statements.pop(0)
        super().execute(sql, [self._parameters.pop(0) for _ in range(sql.count("?"))])
        return True


class BatchConnection(sqlite3.Connection):
    def cursor(self):
        return super().cursor(BatchCursor)


class BatchDialect(SQLiteDialect_pysqlite):
    supports_statement_cache = False

    def connect(self, *arguments, **options):
        return super().connect(*arguments, **options, factory=BatchConnection)


registry.register("sqlite.batches", __name__, "BatchDialect")


@pytest.fixture
def batches(workspace, sqlite):
    workspace.connect("shop", {"type": "sql", "url": sqlite.url.replace("sqlite:", "sqlite+batches:")})
    sqlite.run("CREATE TABLE log (sku TEXT)", "CREATE TABLE item (sku TEXT PRIMARY KEY CHECK (sku <> 'bad'))")
    return sqlite


@pytest.mark.parametrize("first", ["INSERT INTO log VALUES (:sku)", "SELECT 1"])
def test_a_row_that_a_later_statement_refuses_is_rejected(workspace, batches, first):
    workspace.step("key: [sku]\nmode: once", target=f'sql: "{first} THEN INSERT INTO item VALUES (:sku)"')
    workspace.feed("sku", "a", "bad", "c")
    assert counts(workspace.run()) == {"added": 2, "rejected": 1}
    assert batches.rows("item") == [("a",), ("c",)]
    assert ("bad",) not in batches.rows("log")


def test_a_sql_step_fails_on_a_later_error(workspace, batches):
    workspace.job("""
        steps:
          - {name: tidy, connection: shop, sql: "INSERT INTO log VALUES ('a') THEN INSERT INTO item VALUES ('bad')"}
    """)
    assert "CHECK" in workspace.run().error
    assert batches.rows("log") == []


@pytest.mark.parametrize(("last", "status"), [("SELECT 2", "success"), ("SELECT * FROM nowhere", "failed")])
def test_a_source_is_read_past_its_rows(workspace, batches, last, status):
    workspace.step(source=f"connection: shop, query: \"SELECT 'a' AS sku THEN {last}\"")
    assert workspace.run().status == status
    assert batches.rows("item") == [("a",)] * (status == "success")


@pytest.mark.parametrize("use", ["source", "target", "step"])
@pytest.mark.parametrize("ending", ["SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'on hold'", "SELECT 3"])
def test_a_mariadb_procedure_is_heard_to_its_end(workspace, mariadb, use, ending):
    mariadb.run(
        "CREATE TABLE item (sku VARCHAR(9) PRIMARY KEY)",
        f"CREATE PROCEDURE work(a TEXT) BEGIN SELECT a AS sku; SELECT 1 UNION SELECT 2; {ending}; END",
    )
    workspace.feed("sku", "a")
    if use == "source":
        workspace.step(source="connection: shop, query: \"CALL work('a')\"")
    elif use == "target":
        workspace.step("key: [sku]", target="procedure: work")
    else:
        workspace.job("steps: [{name: work, connection: shop, sql: \"CALL work('a')\"}]")
    result = workspace.run()
    refused = "SIGNAL" in ending
    assert (result.status != "success") == refused
    assert ("on hold" in f"{result.error} {workspace.rejects(result)}") == refused
    assert mariadb.rows("item") == [("a",)] * (use == "source" and not refused)
