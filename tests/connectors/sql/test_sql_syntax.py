"""`:name` and `;` among each dialect's quoted names, arrays and comments."""

import json

import pytest

from syncline.connectors.sql.sql_text import statements_in
from syncline.definitions.placeholders import placeholders
from syncline.definitions.sql_syntax import SYNTAXES, UNKNOWN

PARAMETERS = "parameters: {x: {default: one}, n: {type: integer, default: 2}}"


@pytest.fixture
def read(workspace, sqlite, new_database):
    """Copies a query on a database of some kind into `item`, and returns the run."""

    def read(kind, query):
        new_database(kind, "erp").run(
            """CREATE TABLE part ("Customer's No" TEXT, "Vendor's No" TEXT, "a;b" TEXT, "'90s" TEXT, a TEXT, b TEXT)""",
            "INSERT INTO part VALUES ('C1', 'V1', 'S1', 'N1', 'one', 'y'), ('C2', 'V2', 'S2', 'N2', 'two', 'y')",
        )
        sqlite.run("CREATE TABLE item (sku TEXT PRIMARY KEY)")
        workspace.job(f"""
            {PARAMETERS}
            steps:
              - source: {{connection: erp, query: {json.dumps(query)}}}
                target: {{connection: shop, table: item}}
        """)
        return workspace.run()

    return read


SQLITE = [
    ("select [Customer's No] sku from part where a = :x and b = 'y'", "C1"),
    ("select [Customer's No] sku from part where a = :x and [Vendor's No] = 'V1'", "C1"),
    ("select[a;b]sku from part where a = :x;", "S1"),
    ("select b sku /* in /data/*.csv */ from part where a = :x /* it's :none */", "y"),
]
POSTGRES = [
    ("select b sku from part /* a /* b */ it's; :none */ where a = :x and b = 'y'", "y"),
    ("select (ARRAY['p', 'q]', 'r'])[:n] sku", "q]"),
    ("""select "a;b" sku from part where a = ANY(ARRAY[:x]) and b = ANY(ARRAY [E'\\']', 'y'])""", "S1"),
    ("select array_to_string((ARRAY[a, b])[1:n], '-') sku from part, (select 2 n) q where a = :x", "one-y"),
]
MARIADB = [
    ("select concat(:x, '\\'s]') sku # the [last; one\nfrom part where a = :x", "one's]"),
    ("select `Customer's No` sku /* in /data/*.csv */ from part where a = :x /* it's :none */", "C1"),
]


@pytest.mark.parametrize(
    ("kind", "query", "sku"),
    [
        *(("sqlite", *case) for case in SQLITE),
        *(("postgres", *case) for case in POSTGRES),
        *(("general", *case) for case in POSTGRES),
        *(("mariadb", *case) for case in MARIADB),
    ],
)
def test_a_query_gives_the_rows_that_its_database_would(read, sqlite, kind, query, sku):
    assert read(kind, query).error is None
    assert sqlite.rows("item") == [(sku,)]


def test_a_parameter_that_the_checks_could_not_see_fails_with_a_remedy(read, sqlite):
    error = read("sqlite", "select ['90s] sku from part where a = :x and b = 'y'").error
    assert "unclear whether ':x' is a parameter. Put the name in double quotes" in error
    assert sqlite.rows("item") == []


def test_that_remedy_works(read, sqlite):
    read("sqlite", """select "'90s" sku from part where a = :x and b = 'y'""")
    assert sqlite.rows("item") == [("N1",)]


def test_a_script_is_not_cut_in_a_bracketed_name(workspace, sqlite):
    script = "create table t ([a;b] text, [it's] text); insert into t ([a;b], [it's]) values (:x, 'y;')"
    workspace.job(f"{PARAMETERS}\nsteps: [{{connection: shop, sql: {json.dumps(script)}}}]")
    assert workspace.run().error is None
    assert sqlite.rows("t") == [("one", "y;")]


def test_a_script_is_not_cut_in_a_nested_comment(workspace, postgres):
    postgres.run("CREATE TABLE t (a TEXT)")
    script = "insert into t values (:x); /* off: /* all */ ; delete from t; */ insert into t values ('y')"
    workspace.job(f"{PARAMETERS}\nsteps: [{{connection: shop, sql: {json.dumps(script)}}}]")
    assert workspace.run().error is None
    assert postgres.rows("t") == [("one",), ("y",)]


def test_a_statement_target_binds_its_fields_beside_bracketed_names(workspace, sqlite):
    sqlite.run("""CREATE TABLE t ("Customer's No" TEXT, b TEXT)""")
    statement = "insert into t ([Customer's No], b) values (:sku, 'y')"
    workspace.step("key: sku", target=f"sql: {json.dumps(statement)}")
    workspace.feed("sku", "C1")
    assert workspace.run().error is None
    assert sqlite.rows("t") == [("C1", "y")]


def test_an_expression_has_duckdbs_lists(workspace, sqlite):
    sqlite.run("CREATE TABLE item (sku TEXT PRIMARY KEY, name TEXT)")
    expression = "['a]', :x][:n] || [v for v in [sku] if v <> :x][1]"
    workspace.job(f"""
        {PARAMETERS}
        steps:
          - source: {{connection: inbox, files: feed.csv}}
            target: {{connection: shop, table: item}}
            fields: {{sku: sku, name: {{expr: {json.dumps(expression)}}}}}
    """)
    workspace.feed("sku", "A")
    assert workspace.run().error is None
    assert sqlite.rows("item") == [("A", "oneA")]


@pytest.mark.parametrize("syntax", [UNKNOWN, SYNTAXES["mssql"]], ids=["odbc", "mssql"])
def test_the_names_and_comments_of_sql_server(syntax):
    first = "select [Customer's No], [Size 5\"], [a--b] /* /* */ :none; */ from [x;y] where a = :x and b = 'y'"
    assert placeholders(first, syntax) == ["x"]
    assert statements_in([f"{first}; select 1"], syntax) == [first, "select 1"]
