"""The steps of a run share their connections to PostgreSQL, and notice nothing of each other."""

import pytest

from support.workspace import counts
from syncline.connectors.idle_connections import IdleConnections


@pytest.fixture
def erp(new_database, sqlite):
    sqlite.run("CREATE TABLE seen (step INTEGER PRIMARY KEY, pid INTEGER, fact TEXT)")
    return new_database("postgres", "erp")


def reading(number, fact):
    """A step that notes its connection's process, and one more thing."""
    query = f"SELECT {number} AS step, pg_backend_pid() AS pid, ({fact})::text AS fact"
    return (
        f'  - {{name: step{number}, source: {{connection: erp, query: "{query}"}}, '
        "target: {connection: shop, table: seen}}\n"
    )


def test_the_next_step_gets_the_connection_as_new_and_the_run_leaves_none(workspace, erp, sqlite):
    locks = "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()"
    workspace.job("steps:\n" + reading(1, "pg_try_advisory_lock(1)") + reading(2, locks))
    assert counts(workspace.run(), 1) == {"added": 1}
    (_, first, _), (_, second, lock_count) = sqlite.rows("seen")
    assert (second, lock_count) == (first, "0")
    name = erp.url.rpartition("/")[2]
    erp.run(f"CREATE DATABASE {name}_copy TEMPLATE {name}", f"DROP DATABASE {name}_copy")  # which needs it unused


def test_a_step_gets_the_settings_that_an_earlier_one_has_stored(workspace, erp, sqlite):
    name = erp.url.rpartition("/")[2]
    alter = f"  - {{connection: erp, sql: \"ALTER DATABASE {name} SET work_mem = '7MB'\"}}\n"
    workspace.job("steps:\n" + reading(1, "1") + alter + reading(2, "current_setting('work_mem')"))
    workspace.run()
    assert sqlite.rows("seen", "fact")[1] == ("7MB",)


def test_a_connection_that_the_server_has_ended_is_replaced(workspace, erp, sqlite, monkeypatch):
    put = IdleConnections.put

    def put_and_end(idle, address, link):
        erp.run(f"SELECT pg_terminate_backend({link.info.backend_pid}, 5000)")
        put(idle, address, link)

    monkeypatch.setattr(IdleConnections, "put", put_and_end)
    workspace.job("steps:\n" + reading(1, "1") + reading(2, "2"))
    assert workspace.run().status == "success"
    assert len(sqlite.rows("seen", "DISTINCT pid")) == 2
