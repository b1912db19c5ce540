"""The parts of DuckDB's `json_serialize_sql` that Syncline reads. Their layout is internal, and may change."""

import duckdb
import pytest

from syncline.delta.sql.lineage import lineage_of
from syncline.delta.sql.syntax_tree import ExpressionError, NodeKind, Select, variable

SOURCE = "CREATE TABLE source AS SELECT 2 AS a, 3 AS b, 5 AS c, 'Text' AS name, DATE '2026-01-04' AS day"


@pytest.fixture(scope="module")
def database():
    with duckdb.connect() as connection:
        yield connection.execute(SOURCE)


def parsed(expression):
    return Select.of_expression(expression).selected()[0]


@pytest.mark.parametrize(
    ("expression", "kind", "operands"),
    [
        ("a + source.b", NodeKind.CALL, ["a", "b"]),
        ("ROUND(a, b)", NodeKind.CALL, ["a", "b"]),
        ("a.round(b)", NodeKind.CALL, ["a", "b"]),
        ("case when c then a else b end", NodeKind.CHOICE, ["a", "b"]),
        ("coalesce(a, b)", NodeKind.CHOICE, ["a", "b"]),
        ("a <> b", NodeKind.EQUALITY, ["a", "b"]),
        ("a in (b, c)", NodeKind.EQUALITY, ["a", "b", "c"]),
        ("a >= b", NodeKind.ORDERING, ["a", "b"]),
        ("a between b and c", NodeKind.ORDERING, ["a", "b", "c"]),
        ("a::date", NodeKind.CAST, ["a"]),
    ],
)
def test_a_node_tells_its_kind_and_its_operands(expression, kind, operands):
    node = parsed(expression)
    assert node.kind is kind
    assert [operand.column for operand in node.operands] == operands


def test_a_node_tells_constants_variables_and_casts():
    assert parsed("'a'").text == "a"
    assert parsed("1").is_constant and parsed("1").text is None
    assert parsed("null").is_null
    assert parsed(":Since").variable == variable("Since")
    assert parsed("a::decimal(5, 2)").cast_type == "DECIMAL"
    assert parsed("try_cast(a as date)").is_try_cast


def test_sort_keys_are_found_where_they_decide_a_result():
    select = Select.parse("select list(c order by a), rank() over (order by b) from source order by c")
    assert [node.sort_keys[0].column for node in select.selected()] == ["a", "b"]
    assert not list(select.picking_orders())
    orders = Select.parse("from source order by c limit 1").picking_orders()
    assert [keys[0].column for keys in orders if keys] == ["c"]


@pytest.mark.parametrize("expression", ["sum(a) over ()", "(select max(a) from source)"])
def test_an_expression_may_not_look_at_other_rows(expression):
    with pytest.raises(ExpressionError, match="one row only"):
        Select.of_expression(expression)


def test_edits_reach_the_printed_statement(database):
    select = Select.parse("select a, abs(-b) as negative, c as other from source")
    first, second, third = select.selected()
    first.keep_column_name()
    first.wrap("greatest", third)
    second.unwrap()
    third.replace("'new'")
    assert database.sql(select.sql()).to_arrow_table().to_pylist() == [{"a": 5, "negative": -3, "other": "new"}]


def test_a_chain_of_ifs_becomes_one_case():
    select = Select.of_expression("if(a = 1, a, case when a = 2 then b else if(a = 3, c, name) end)")
    select.merge_cases()
    assert [operand.column for operand in select.selected()[0].operands] == ["a", "b", "c", "name"]


@pytest.mark.parametrize(
    "expression",
    [
        "date_add(day, 3)",
        "reduce([a, b], lambda x, y: x + y)",
        r"decode('\xA0'::blob, 'replace')",
        "c!",
        "@(-c) & b",
        "{'key':a}.key",
        "source.name.upper().left(2)",
        "main.upper(name)",
    ],
)
def test_printing_keeps_the_value_and_the_type(database, expression):
    printed = database.sql(Select.of_expression(expression).sql()).to_arrow_table()
    assert printed == database.sql(f"SELECT {expression} AS result FROM source").to_arrow_table()


@pytest.mark.parametrize(
    "query",
    [
        "select ~a + b from source",
        "select a || b & c from source",
        "pivot source on a in (2) using sum(b) group by c order by c",
    ],
)
def test_operands_are_those_that_duckdb_takes(database, query):
    """sqlglot groups the first two otherwise, and cannot parse the third."""
    select = Select.parse(query)
    for node in reversed(select.nodes()):
        if node.kind is NodeKind.CALL:
            for operand in node.operands:
                operand.wrap("greatest")
    assert database.sql(select.sql()).fetchall() == database.sql(query).fetchall()


def test_a_group_that_sqlglot_would_misprint_rules_out_no_total():
    lineage = lineage_of("select @a & b as x, abs(a) as y, sum(c) from source group by all", {"a": "a", "b": "b"})
    assert [name for name, value in lineage.columns.items() if value is not None] == ["y"]
