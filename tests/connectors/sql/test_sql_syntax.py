"""`:name` and `;` among each dialect's quoted names, arrays and comments."""

import json
import subprocess
import sys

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
    ("select ['90s] sku from part where a = :x and b = 'y'", "N1"),
    ("select[a;b]sku from part where a = :x;", "S1"),
    ("select b sku /* in /data/*.csv */ from part where a = :x /* it's :none */", "y"),
]
POSTGRES = [
    ("select sku from (select */* it's all */ from (select $q$':none;$$$q$ || :x sku) a) b", "':none;$$one"),
    ("select b sku from part /* a /* b */ it's; :none */ where a = :x and b = 'y'", "y"),
    ("select (ARRAY['p', 'q]', 'r'])[:n] sku", "q]"),
    ("""select "a;b" sku from part where a = ANY(ARRAY[:x]) and b = ANY(ARRAY [E'\\']', 'y'])""", "S1"),
    ("select array_to_string((ARRAY[a, b])[1:n], '-') sku from part, (select 2 n) q where a = :x", "one-y"),
]
MARIADB = [
    ("select b sku # it's\nfrom part where a = :x and b = 'y'", "y"),
    ("select concat(:x, '\\'s]') sku # the [last; one\nfrom part where a = :x", "one's]"),
    ("select `Customer's No` sku /* in /data/*.csv */ from part where a = :x /* it's :none */", "C1"),
]


@pytest.mark.parametrize(
    ("kind", "query", "sku"),
    [
        *(("sqlite", *case) for case in SQLITE),
        *(("postgres", *case) for case in POSTGRES),
        ("postgres", "select b sku from part /*/* a */ it's; :none /* b */*/ where a = :x and b = 'y'", "y"),
        *(("general", *case) for case in POSTGRES),
        *(("mariadb", *case) for case in MARIADB),
    ],
)
def test_a_query_gives_the_rows_that_its_database_would(read, sqlite, kind, query, sku):
    assert read(kind, query).error is None
    assert sqlite.rows("item") == [(sku,)]


def test_a_parameter_that_the_checks_could_not_see_fails_with_a_remedy(read, sqlite):
    error = read("sqlite", "select ['90s] sku from part where a = :x and ['90s] = 'N1'").error
    assert "unclear whether ':x' is a parameter. Put the name in double quotes" in error
    assert sqlite.rows("item") == []


def test_that_remedy_works(read, sqlite):
    read("sqlite", """select "'90s" sku from part where a = :x and "'90s" = 'N1'""")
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


def test_a_backslash_is_plain_text_where_mariadb_is_set_so(workspace, mariadb):
    mariadb.run("CREATE TABLE t (a TEXT, b TEXT)")
    workspace.config["connections"]["shop"]["url"] += "?sql_mode=NO_BACKSLASH_ESCAPES"
    workspace.configure()
    script = r"insert into t values ('c:\', :x); insert into t values (';', 'y')"
    workspace.job(f"{PARAMETERS}\nsteps: [{{connection: shop, sql: {json.dumps(script)}}}]")
    assert workspace.run().error is None
    assert mariadb.rows("t") == [(";", "y"), ("c:\\", "one")]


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


@pytest.mark.parametrize("syntax", [UNKNOWN, *SYNTAXES.values()])
def test_the_parameters_of_a_call_are_found(syntax):
    assert placeholders("CALL p(:x, ':none'); EXECUTE q :n", syntax) == ["x", "n"]


def test_a_job_without_sql_does_not_import_sqlglot(workspace, sqlite):
    sqlite.run("CREATE TABLE item (sku TEXT PRIMARY KEY)")
    workspace.step()
    workspace.feed("sku", "a")
    script = (
        "import sys; from syncline.cli.main import invoke; print(invoke(['plan', 'job']), 'sqlglot' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=workspace.folder, capture_output=True, text=True)
    assert done.stdout.split()[-2:] == ["0", "False"], done.stderr
