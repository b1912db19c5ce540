"""A statement or a procedure as a target, run for each row."""

import pytest

from support.workspace import counts

ITEM = "CREATE TABLE item (sku VARCHAR(50) PRIMARY KEY, qty INTEGER CHECK (qty >= 0))"
HOSTILE = "'); DROP TABLE item; -- \\' %s :qty ?"
BODY = "INSERT INTO item VALUES (a, b);"


@pytest.mark.parametrize("transaction", ["true", "false"])
def test_a_statement_runs_once_for_each_new_row_and_a_refused_one_is_tried_again(workspace, shop, transaction):
    shop.run(ITEM)
    workspace.configure(settings={"factor": 2})
    workspace.step(
        f"key: [sku]\ntransaction: {transaction}\nfields: {{sku: sku, qty: {{from: qty, type: integer}}}}",
        target='sql: "INSERT INTO item VALUES (:sku, CAST(:qty AS INTEGER) * :factor) -- 100% :done"',
    )
    workspace.feed("sku,qty", f"{HOSTILE},1", "b,-1", "c,")
    assert counts(workspace.run()) == {"added": 2, "rejected": 1}
    workspace.feed("sku,qty", f"{HOSTILE},1", "b,3", "c,")
    assert counts(workspace.run()) == {"added": 1, "unchanged": 2}
    assert shop.rows("item") == [(HOSTILE, 2), ("b", 6), ("c", None)]


@pytest.mark.parametrize("start", ["", "-- stock only\\n", "/* stock */ ", "WITH unused AS (SELECT 1) "])
def test_an_update_that_matches_nothing_is_no_acknowledgement(workspace, shop, start):
    if shop.kind == "mariadb":  # which has no WITH before an UPDATE
        start = start.partition("WITH")[0]
    shop.run(ITEM, "INSERT INTO item VALUES ('a', 0), ('same', 5)")
    workspace.step("key: [sku]", target=f'sql: "{start}UPDATE item SET qty = :qty WHERE sku = :sku"')
    workspace.feed("sku,qty", "a,1", "b,2", "same,5")
    assert counts(workspace.run())["added"] == 2
    shop.run("INSERT INTO item VALUES ('b', 0)")
    assert counts(workspace.run()) == {"added": 1, "unchanged": 2}
    assert shop.rows("item") == [("a", 1), ("b", 2), ("same", 5)]


def test_an_insert_that_chooses_to_do_nothing_is_acknowledged(workspace, sqlite):
    sqlite.run(ITEM, "INSERT INTO item VALUES ('a', 0)")
    workspace.step("key: [sku]", target='sql: "INSERT INTO item VALUES (:sku, :qty) ON CONFLICT DO NOTHING"')
    workspace.feed("sku,qty", "a,1")
    assert counts(workspace.run()) == {"added": 1}


def test_a_statement_that_returns_rows_is_run_to_its_end(workspace, shop):
    shop.run(ITEM)
    workspace.step("key: [sku]", target='sql: "INSERT INTO item VALUES (:sku, :qty) RETURNING sku"')
    workspace.feed("sku,qty", "a,1", "b,2")
    assert counts(workspace.run()) == {"added": 2}
    assert shop.rows("item") == [("a", 1), ("b", 2)]


def test_a_statement_with_a_mistake_fails_the_step_and_rejects_nothing(workspace, shop):
    workspace.step("key: [sku]", target='sql: "INSERT INTO nowhere VALUES (:sku, :qty)"')
    workspace.feed("sku,qty", "a,1")
    result = workspace.run()
    assert (result.status, "nowhere" in result.error, workspace.rejects(result)) == ("failed", True, [])


@pytest.mark.parametrize(
    ("kind", "routine", "transaction"),
    [
        ("postgres", f"PROCEDURE put(a text, b int) LANGUAGE sql AS '{BODY}'", "true"),
        ("postgres", f"FUNCTION put(a text, b int) RETURNS void LANGUAGE sql AS '{BODY}'", "true"),
        ("postgres", f"PROCEDURE put(a text, b int) LANGUAGE plpgsql AS 'BEGIN {BODY} COMMIT; END'", "false"),
        ("general", f"PROCEDURE put(a text, b int) LANGUAGE sql AS '{BODY}'", "true"),
        ("general", f"PROCEDURE put(a text, b int) LANGUAGE plpgsql AS 'BEGIN {BODY} COMMIT; END'", "false"),
        ("mariadb", f"PROCEDURE put(a text, b int) BEGIN SELECT 'started'; {BODY} END", "true"),
        ("mariadb", f"PROCEDURE put(a text, b int) BEGIN START TRANSACTION; {BODY} COMMIT; END", "false"),
    ],
)
def test_a_procedure_takes_the_fields_in_order(workspace, new_database, kind, routine, transaction):
    shop = new_database(kind, "shop")
    shop.run(ITEM, f"CREATE {routine}")
    workspace.step(
        f"key: [Item No]\ntransaction: {transaction}\nfields: {{Item No: sku, qty: qty}}", target="procedure: put"
    )
    workspace.feed("sku,qty", "a,1", "b,-1", "c,3")
    assert counts(workspace.run()) == {"added": 2, "rejected": 1}
    assert counts(workspace.run()) == {"unchanged": 2, "rejected": 1}
    assert shop.rows("item") == [("a", 1), ("c", 3)]


def test_a_procedure_that_commits_inside_a_transaction_names_the_option(workspace, mariadb):
    mariadb.run(ITEM, f"CREATE PROCEDURE put(a text, b int) BEGIN {BODY} COMMIT; END")
    workspace.step("key: [sku]", target="procedure: put")
    workspace.feed("sku,qty", "a,1")
    assert "transaction: false" in workspace.run().error


def test_a_procedure_whose_key_is_not_its_first_argument_takes_the_fields_as_listed(workspace, postgres):
    postgres.run(ITEM, f"CREATE PROCEDURE put(b int, a text) LANGUAGE sql AS '{BODY}'")
    workspace.step("key: [sku]\nfields: {qty: qty, sku: sku}", target="procedure: put")
    workspace.feed("sku,qty", "7,1")
    workspace.run()
    assert postgres.rows("item") == [("7", 1)]
