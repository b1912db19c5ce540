"""Rows that exchange unique values converge in one run."""

import pytest

from support.workspace import counts


def load(workspace, values):
    workspace.feed("id,code", *(f"{id},{value}" for id, value in enumerate(values)))
    return workspace.run()


def codes(shop):
    return [str(code) for _, code in shop.rows("item", "id, code")]


@pytest.mark.parametrize("options", ["", "chunking: {size: 2}"])
def test_cycles_of_any_length_converge_across_batches(workspace, shop, options):
    shop.run("CREATE TABLE item (id INTEGER PRIMARY KEY, code VARCHAR(20) NOT NULL UNIQUE)")
    workspace.step(options)
    load(workspace, "abcdefg")
    assert counts(load(workspace, "gcdebfa")) == {"changed": 6, "unchanged": 1}
    assert codes(shop) == list("gcdebfa")
    assert counts(workspace.run()) == {"unchanged": 7}


@pytest.mark.parametrize(
    ("column", "one", "other"),
    [
        ("INTEGER NOT NULL", "1", "2147483647"),
        ("INTEGER CHECK (code IN (1, 2))", "1", "2"),
        ("DATE NOT NULL", "2020-01-01", "2020-01-02"),
        ("VARCHAR(5) NOT NULL CHECK (code LIKE '__-__')", "AB-12", "CD-34"),
    ],
)
def test_a_swap_respects_the_columns_type_and_checks(workspace, shop, column, one, other):
    shop.run(f"CREATE TABLE item (id INTEGER PRIMARY KEY, code {column}, UNIQUE (code))")
    workspace.step()
    load(workspace, [one, other])
    assert counts(load(workspace, [other, one])) == {"changed": 2}
    assert codes(shop) == [other, one]


def test_rows_that_cannot_move_keep_their_values_beside_a_swap(workspace, shop):
    shop.run(
        "CREATE TABLE item (id INTEGER PRIMARY KEY, code VARCHAR(20) UNIQUE)", "INSERT INTO item VALUES (9, 'taken')"
    )
    workspace.step()
    load(workspace, "abcd")
    assert counts(load(workspace, ["b", "a", "d", "taken"])) == {"changed": 2, "rejected": 2}
    assert codes(shop) == ["b", "a", "c", "d", "taken"]


def test_a_cycle_with_a_refused_row_is_left_whole(workspace, shop):
    shop.run(
        "CREATE TABLE vendor (id INTEGER PRIMARY KEY)",
        "CREATE TABLE item (id INTEGER PRIMARY KEY, code VARCHAR(20) UNIQUE, vendor INTEGER,"
        " FOREIGN KEY (vendor) REFERENCES vendor (id))",
        "INSERT INTO item (id, code) VALUES (1, 'a'), (2, 'b'), (3, 'c'), (4, 'd')",
    )
    workspace.step()
    workspace.feed("id,code,vendor", "1,b,", "2,a,7", "3,d,", "4,c,")
    assert counts(workspace.run()) == {"changed": 2, "rejected": 2}
    assert codes(shop) == list("abdc")


@pytest.mark.parametrize("kind", ["sqlite", "postgres", "general"])
def test_a_swap_under_an_index_on_an_expression(workspace, new_database, kind):
    shop = new_database(kind, "shop")
    shop.run("CREATE TABLE item (id INTEGER PRIMARY KEY, code TEXT)", "CREATE UNIQUE INDEX one ON item (lower(code))")
    workspace.step()
    load(workspace, "ab")
    assert counts(load(workspace, "BA")) == {"changed": 2}
    assert codes(shop) == ["B", "A"]


@pytest.mark.parametrize(("check", "swapped"), [("code > 0", True), ("code IN (1, 2)", False)])
def test_rows_that_refer_to_a_swapped_value_keep_their_parent(workspace, shop, check, swapped):
    shop.run(
        f"CREATE TABLE item (id INTEGER PRIMARY KEY, code INTEGER UNIQUE CHECK ({check}))",
        "CREATE TABLE note (item INTEGER, code INTEGER, FOREIGN KEY (code) REFERENCES item (code) ON UPDATE CASCADE)",
        "INSERT INTO item VALUES (0, 1), (1, 2)",
        "INSERT INTO note VALUES (0, 1), (1, 2)",
    )
    workspace.step()
    assert counts(load(workspace, "21")) == {"changed" if swapped else "rejected": 2}
    assert shop.rows("note") == shop.rows("item")


def test_children_swap_within_a_parent_and_between_parents(workspace, shop):
    shop.run(
        "CREATE TABLE item (id INTEGER PRIMARY KEY)",
        "CREATE TABLE part (item INTEGER, sku VARCHAR(9), place INTEGER NOT NULL UNIQUE, PRIMARY KEY (item, sku),"
        " FOREIGN KEY (item) REFERENCES item (id))",
    )
    workspace.step("children: [{table: part, rows: {from: parts}}]", source="connection: inbox, files: feed.jsonl")
    for a, b, c, d in ((1, 2, 3, 4), (2, 1, 4, 3)):
        workspace.feed(
            f'{{"id": 1, "parts": [{{"sku": "a", "place": {a}}}, {{"sku": "b", "place": {b}}}]}}',
            f'{{"id": 2, "parts": [{{"sku": "c", "place": {c}}}]}}',
            f'{{"id": 3, "parts": [{{"sku": "d", "place": {d}}}]}}',
            name="feed.jsonl",
        )
        assert workspace.run().status == "success"
        assert shop.rows("part") == [(1, "a", a), (1, "b", b), (2, "c", c), (3, "d", d)]
