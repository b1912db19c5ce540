"""Others' locks cost a step no more than they must."""

import sqlite3
from contextlib import closing

import pytest

from support.workspace import counts
from syncline.connectors.sql.mariadb.database import MariaDb
from syncline.connectors.sql.sqlite import database as sqlite_database


def test_mariadb_does_not_wait_for_a_row_that_stays_as_it_is(workspace, mariadb, monkeypatch):
    begin = MariaDb.begin

    def begin_impatiently(database):
        database.run("SET innodb_lock_wait_timeout = 1")
        begin(database)

    monkeypatch.setattr(MariaDb, "begin", begin_impatiently)
    mariadb.run("CREATE TABLE item (id INT PRIMARY KEY, qty INT)")
    workspace.step("delete: {max_percent: unlimited}")
    workspace.feed("id,qty", *(f"{id},1" for id in range(40)))
    workspace.run()
    workspace.feed("id,qty", "0,1", *(f"{id},2" for id in range(1, 20)))
    with closing(mariadb.engine.raw_connection()) as other, closing(other.cursor()) as cursor:
        cursor.execute("START TRANSACTION")
        cursor.execute("SELECT * FROM item WHERE id = 0 FOR UPDATE")
        result = workspace.run()
        cursor.execute("ROLLBACK")
    assert counts(result) == {"unchanged": 1, "changed": 19, "deleted": 20}


@pytest.mark.parametrize("options", ["key: sku", "key: sku\nmode: once", "mode: append"])
def test_a_commit_that_a_reader_of_sqlite_keeps_out_leaves_nothing_in_doubt(workspace, sqlite, monkeypatch, options):
    monkeypatch.setattr(sqlite_database, "_PATIENCE", 0)
    sqlite.run("CREATE TABLE booking (sku TEXT)")
    workspace.step(options, target="sql: 'INSERT INTO booking VALUES (:sku)'")
    workspace.feed("sku", "a", "b")
    with closing(sqlite3.connect(workspace.folder / "shop.db")) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM booking").fetchall()
        assert "database is locked" in workspace.run().error
    assert counts(workspace.run()) == {"added": 2}
    assert sqlite.rows("booking") == [("a",), ("b",)]
