"""What a trigger removes with a delete is counted and guarded, and `undo` says that it is not back."""

from uuid import uuid4

import pytest

from support.workspace import counts, notes
from syncline.tasks.run_modes import Undo

SKUS = "abcdefghij"
PURGE = "DELETE FROM note WHERE sku = OLD.sku"


def on_delete(shop, statement, table="item", event="DELETE"):
    if shop.is_postgres:
        shop.run(
            f"CREATE FUNCTION act() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {statement}; RETURN OLD; END $$",
            f"CREATE TRIGGER act AFTER {event} ON {table} FOR EACH ROW EXECUTE FUNCTION act()",
        )
    else:
        shop.run(f"CREATE TRIGGER act AFTER {event} ON {table} FOR EACH ROW BEGIN {statement}; END")


def load(workspace, skus):
    workspace.feed("sku,title", *(f"{sku},x" for sku in skus))
    return workspace.run()


def stock(workspace, shop, options="delete: remove", **sizes):
    shop.run(
        "CREATE TABLE item (sku VARCHAR(9) PRIMARY KEY, title VARCHAR(9))",
        "CREATE TABLE note (sku VARCHAR(9))",
    )
    workspace.step(options)
    load(workspace, SKUS)
    for sku, size in sizes.items():
        add_notes(shop, sku, size)


def add_notes(shop, sku, size):
    shop.run("INSERT INTO note VALUES " + ", ".join([f"('{sku}')"] * size))


def test_a_delete_with_which_a_trigger_removes_much_is_held(workspace, shop):
    stock(workspace, shop, a=50, b=50)
    on_delete(shop, PURGE)
    held = load(workspace, SKUS[1:])
    assert counts(held) == {"unchanged": 9, "held": 1} and "50 rows of" in notes(held)
    again = workspace.run()
    assert counts(again) == {"unchanged": 9, "held": 1}
    assert (len(shop.rows("item")), len(shop.rows("note"))) == (10, 100)
    approved = workspace.approve(again)
    assert counts(approved)["deleted"] == 51 and len(shop.rows("note")) == 50
    assert counts(workspace.run()) == {"unchanged": 9}
    undone = workspace.run(mode=Undo(approved.run))
    assert undone.status == "warning" and "50 rows of" in notes(undone) and len(shop.rows("item")) == 10


def test_a_soft_delete_with_which_a_trigger_removes_much_is_held(workspace, shop):
    stock(workspace, shop, "delete: {set: {title: gone}}", a=50, b=50)
    on_delete(shop, PURGE, event="UPDATE")
    held = load(workspace, SKUS[1:])
    assert counts(held) == {"unchanged": 9, "held": 1} and len(shop.rows("note")) == 100
    assert counts(workspace.approve(held))["deleted"] == 51
    assert ("a", "gone") in shop.rows("item") and len(shop.rows("note")) == 50


def test_approving_a_held_soft_delete_does_not_remove_the_row(workspace, sqlite):
    stock(workspace, sqlite, "delete: {set: {title: gone}}", a=50, b=50)
    on_delete(sqlite, PURGE, event="UPDATE")
    held = load(workspace, SKUS[1:])
    workspace.step("delete: remove")
    approved = workspace.approve(held)
    assert len(sqlite.rows("item")) == 10
    assert "held as deactivations" in notes(approved)


def test_an_approval_does_not_cover_what_was_not_announced(workspace, sqlite):
    stock(workspace, sqlite, a=90)
    on_delete(sqlite, PURGE)
    again = workspace.approve(load(workspace, SKUS[5:]))
    assert counts(again) == {"skipped": 5, "held": 5} and "90 rows of note" in notes(again)
    assert counts(workspace.approve(again)) == {"skipped": 5, "deleted": 95}


def test_a_few_dependents_are_counted_without_a_hold(workspace, shop):
    stock(workspace, shop, a=3, b=4, c=1)
    shop.run(
        "CREATE TABLE review (sku VARCHAR(9), FOREIGN KEY (sku) REFERENCES item (sku) ON DELETE CASCADE)",
        "INSERT INTO review VALUES ('a'), ('a')",
    )
    on_delete(shop, PURGE)
    result = load(workspace, SKUS[2:])
    assert (result.status, counts(result)) == ("success", {"unchanged": 8, "deleted": 11})


def test_an_audit_trigger_goes_unremarked(workspace, shop):
    stock(workspace, shop)
    on_delete(shop, "INSERT INTO note SELECT OLD.sku FROM item, item other")
    result = load(workspace, SKUS[1:])
    assert (result.status, counts(result)) == ("success", {"unchanged": 9, "deleted": 1})
    assert workspace.run(mode=Undo(result.run)).status == "success"


def test_a_small_share_of_a_large_table_passes(workspace, postgres):
    stock(workspace, postgres, a=30, b=500)
    postgres.run(f"CREATE RULE purge AS ON DELETE TO item DO ALSO {PURGE}")
    assert counts(load(workspace, SKUS[1:])) == {"unchanged": 9, "deleted": 31}
    assert counts(load(workspace, SKUS[2:])) == {"unchanged": 8, "held": 1}


def test_what_a_refused_delete_had_removed_does_not_count(workspace, shop):
    stock(workspace, shop, a=50, b=1)
    on_delete(shop, PURGE)
    shop.run("CREATE TABLE sale (sku VARCHAR(9), FOREIGN KEY (sku) REFERENCES item (sku))")
    shop.run("INSERT INTO sale VALUES ('a')")
    assert counts(load(workspace, SKUS[2:])) == {"unchanged": 8, "deleted": 2, "warnings": 1}


@pytest.mark.parametrize("kind", ["sqlite", "mariadb", "postgres"])
def test_a_change_that_removes_a_child_is_guarded_too(workspace, new_database, kind):
    shop = new_database(kind, "shop")
    shop.run("CREATE TABLE tag (sku VARCHAR(9), name VARCHAR(9), PRIMARY KEY (sku, name))")
    entry = "table: tag, parent: [sku], rows: {from: title}, fields: {name: title}"
    stock(workspace, shop, f"children: [{{{entry}}}]", a=50, b=2)
    on_delete(shop, PURGE, "tag")
    workspace.feed("sku,title", "a,y", "b,y")
    assert counts(workspace.run()) == {"changed": 1, "rejected": 1, "deleted": 3}
    assert len(shop.rows("note")) == 50
    workspace.step(f"children: [{{{entry}, max_percent: unlimited}}]")
    assert counts(workspace.run()) == {"changed": 1, "unchanged": 1, "deleted": 51}


def test_a_full_text_index_is_no_loss(workspace, sqlite):
    stock(workspace, sqlite)
    sqlite.run("CREATE VIRTUAL TABLE search USING fts5(sku)", "INSERT INTO search SELECT sku FROM item")
    on_delete(sqlite, "DELETE FROM search WHERE sku = OLD.sku")
    assert counts(load(workspace, SKUS[1:])) == {"unchanged": 9, "deleted": 1}


def as_role(workspace, shop, grant):
    name = f"role_{uuid4().hex[:8]}"
    if shop.is_postgres:
        shop.run(f"CREATE ROLE {name} LOGIN PASSWORD 'role-password'")
    else:
        shop.run(f"CREATE USER {name} IDENTIFIED BY 'role-password'")
    shop.run(f"GRANT {grant} TO {name}")
    url = f"{shop.url.partition('//')[0]}//{name}:role-password@{shop.url.partition('@')[2]}"
    workspace.connect("shop", {"type": "sql", "url": url})
    return name


@pytest.mark.parametrize(
    ("kind", "statement"),
    [("postgres", "TRUNCATE note"), ("general", "TRUNCATE note"), ("postgres", "DROP TABLE note")],
)
def test_a_delete_with_which_a_trigger_empties_a_table_is_held(workspace, new_database, kind, statement):
    shop = new_database(kind, "shop")
    stock(workspace, shop, a=1, b=4)
    on_delete(shop, statement)
    held = load(workspace, SKUS[1:])
    assert counts(held) == {"unchanged": 9, "held": 1} and "5 rows of note" in notes(held)
    assert (len(shop.rows("item")), len(shop.rows("note"))) == (10, 5)
    add_notes(shop, "b", 1)
    assert counts(workspace.approve(held))["deleted"] == 7


def test_truncating_a_table_that_the_role_may_not_read_is_held(workspace, postgres):
    stock(workspace, postgres, b=3)
    on_delete(postgres, "TRUNCATE note")
    postgres.run("ALTER FUNCTION act() SECURITY DEFINER")
    as_role(workspace, postgres, "ALL ON item")
    assert counts(load(workspace, SKUS[1:])) == {"unchanged": 9, "held": 1}
    assert len(postgres.rows("note")) == 3


@pytest.mark.parametrize(("kind", "clear"), [("postgres", "TRUNCATE note"), ("mariadb", "DELETE FROM note")])
def test_a_summary_that_is_rebuilt_loses_only_the_difference(workspace, new_database, kind, clear):
    shop = new_database(kind, "shop")
    stock(workspace, shop, a=3, b=27)
    on_delete(shop, f"{clear}; INSERT INTO note SELECT sku FROM item, (SELECT 1 UNION SELECT 2 UNION SELECT 3) n")
    result = load(workspace, SKUS[1:])
    assert (result.status, counts(result)) == ("success", {"unchanged": 9, "deleted": 4})


def stock_with_photos(workspace, shop):
    """A trigger calls a procedure that removes an item's album, whose photos go with it."""
    stock(workspace, shop)
    shop.run(
        "CREATE TABLE album (sku VARCHAR(9) PRIMARY KEY)",
        "CREATE TABLE photo (sku VARCHAR(9), FOREIGN KEY (sku) REFERENCES album (sku) ON DELETE CASCADE)",
        "INSERT INTO album SELECT sku FROM item",
        "INSERT INTO photo SELECT IF(seq > 2, 'b', 'a') FROM seq_1_to_52",
        "CREATE PROCEDURE tidy(gone VARCHAR(9)) DELETE FROM album WHERE sku = gone",
    )
    on_delete(shop, "CALL tidy(OLD.sku); INSERT INTO note VALUES (OLD.sku)")


@pytest.mark.parametrize("grant", ["ALL ON *.*", "SELECT, INSERT, UPDATE, DELETE ON *"])
def test_what_mariadb_cascades_to_from_a_trigger_s_delete_is_counted(workspace, mariadb, grant):
    stock_with_photos(workspace, mariadb)
    as_role(workspace, mariadb, grant)
    result = load(workspace, SKUS[1:])
    assert (result.status, counts(result)) == ("success", {"unchanged": 9, "deleted": 4})
    held = load(workspace, SKUS[2:])
    assert counts(held) == {"unchanged": 8, "held": 1} and "50 rows of photo" in notes(held)
    assert (len(mariadb.rows("photo")), mariadb.rows("note")) == (50, [("a",)])
    assert counts(workspace.approve(held))["deleted"] == 52


def test_a_trigger_s_delete_is_held_until_the_role_can_see_where_it_leads(workspace, mariadb):
    stock_with_photos(workspace, mariadb)
    role = as_role(workspace, mariadb, "SELECT, INSERT, UPDATE, DELETE ON item")
    held = load(workspace, SKUS[1:])
    assert counts(held) == {"unchanged": 9, "held": 1} and "grant SELECT on the whole database" in notes(held)
    mariadb.run(f"GRANT SELECT ON * TO {role}")
    assert counts(workspace.approve(held))["deleted"] == 4


def test_an_audit_trigger_that_the_role_cannot_see_goes_unremarked(workspace, mariadb):
    stock(workspace, mariadb)
    on_delete(mariadb, "INSERT INTO note VALUES (OLD.sku)")
    as_role(workspace, mariadb, "SELECT, INSERT, UPDATE, DELETE ON item")
    result = load(workspace, SKUS[1:])
    assert (result.status, counts(result)) == ("success", {"unchanged": 9, "deleted": 1})
