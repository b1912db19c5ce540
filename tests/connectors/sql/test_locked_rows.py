"""A step waits only for the rows that it writes."""

from contextlib import closing

from support.workspace import counts
from syncline.connectors.sql.mariadb.database import MariaDb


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
