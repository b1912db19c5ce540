"""What a database tells of its foreign keys."""

from support.opening import opened_table
from syncline.connectors.protocols import OnDelete


def test_each_foreign_key_to_a_table_is_listed_with_its_rule(workspace, shop):
    shop.run(
        "CREATE TABLE item (id INTEGER PRIMARY KEY, a INTEGER, b INTEGER, UNIQUE (b, a))",
        "CREATE TABLE other (id INTEGER PRIMARY KEY)",
        "CREATE TABLE line (item INTEGER, x INTEGER, y INTEGER, FOREIGN KEY (x) REFERENCES other (id),"
        " FOREIGN KEY (item) REFERENCES item (id) ON DELETE CASCADE,"
        " FOREIGN KEY (y, x) REFERENCES item (b, a) ON DELETE SET NULL)",
        "CREATE TABLE note (item INTEGER, FOREIGN KEY (item) REFERENCES item (id) ON DELETE RESTRICT)",
    )
    with opened_table(workspace, shop.url) as table:
        found = {(r.table, r.columns, r.referenced, r.on_delete, r.readable) for r in table.referrers()}
    assert found == {
        ("line", ("item",), ("id",), OnDelete.CASCADE, True),
        ("line", ("y", "x"), ("b", "a"), OnDelete.SET_NULL, True),
        ("note", ("item",), ("id",), OnDelete.NONE, True),
    }


def test_a_partitioned_table_in_a_closed_schema_is_listed_once_as_unreadable(workspace, postgres):
    postgres.run(
        "CREATE TABLE item (id INTEGER PRIMARY KEY)",
        "CREATE SCHEMA closed",
        "CREATE TABLE closed.line (item INTEGER REFERENCES item ON DELETE CASCADE) PARTITION BY LIST (item)",
        "CREATE TABLE closed.rest PARTITION OF closed.line DEFAULT",
        "CREATE ROLE catalog_reader LOGIN PASSWORD 'reader-password'",
        "GRANT SELECT ON item TO catalog_reader",
    )
    with opened_table(workspace, f"postgresql://catalog_reader:reader-password@{postgres.url.split('@')[1]}") as table:
        assert [(r.schema, r.table, r.readable) for r in table.referrers()] == [("closed", "line", False)]


def test_mariadb_lists_a_key_from_another_database(workspace, mariadb, new_database):
    other = new_database("mariadb", "other")
    own_name, other_name = (database.url.rpartition("/")[2] for database in (mariadb, other))
    mariadb.run("CREATE TABLE item (id INTEGER PRIMARY KEY)")
    other.run(f"CREATE TABLE line (item INTEGER, FOREIGN KEY (item) REFERENCES {own_name}.item (id) ON DELETE CASCADE)")
    with opened_table(workspace, mariadb.url) as table:
        assert [(r.schema, r.table, r.on_delete) for r in table.referrers()] == [(other_name, "line", OnDelete.CASCADE)]
