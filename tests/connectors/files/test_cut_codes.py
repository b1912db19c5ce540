"""An expression does not hide a code that a spreadsheet has cut."""

import pytest

from support.workspace import counts


@pytest.fixture(autouse=True)
def feed(workspace, sqlite):
    sqlite.run("CREATE TABLE item (sku TEXT PRIMARY KEY, code TEXT, mass REAL)")
    workspace.feed("sku,ean", "A,4.00638E+12", "B,96385074")


@pytest.mark.parametrize("expr", ["'EAN-' || ean", "left(ean, 7)", "replace(ean, '.', '')", "lower(ean)"])
def test_a_value_that_is_made_of_a_cut_code_is_rejected(workspace, sqlite, expr):
    workspace.step(f'fields: {{sku: sku, code: {{expr: "{expr}"}}}}')
    [(reason,)] = workspace.rejects(workspace.run(), "reason")
    assert "a spreadsheet has cut its digits" in reason and "`type: text`" in reason
    assert sqlite.rows("item", "sku") == [("B",)]
    workspace.step(f'fields: {{sku: sku, code: {{expr: "{expr}", type: text}}}}')
    assert counts(workspace.run()) == {"added": 1, "unchanged": 1}


@pytest.mark.parametrize(
    "field",
    ["""code: {expr: "CASE WHEN ean NOT LIKE '%E+%' THEN ean END"}""", 'mass: {expr: "CAST(ean AS DOUBLE) * 2"}'],
)
def test_an_expression_may_set_it_aside_or_use_it_as_a_float(workspace, field):
    workspace.step(f"fields: {{sku: sku, {field}}}")
    assert counts(workspace.run()) == {"added": 2}


@pytest.mark.parametrize("query", ["", ", query: SELECT * FROM source"])
def test_a_hook_does_not_get_a_cut_code(workspace, sqlite, query):
    hook = "def shorten(rows): return rows.append_column('code', [[ean[:7] for ean in rows['ean'].to_pylist()]])"
    workspace.write("shortening.py", f"{hook}\nshorten.row_by_row = True\n")
    source = f"connection: inbox, files: feed.csv{query}"
    workspace.step("on_rows: shortening:shorten", source=source)
    [(line, reason)] = workspace.rejects(workspace.run(), "line", "reason")
    assert line == 2 and "a spreadsheet has cut its digits" in reason and "`types`" in reason
    assert sqlite.rows("item", "sku, code") == [("B", "9638507")]
    workspace.step("on_rows: shortening:shorten", source=f"{source}, types: {{ean: text}}")
    assert counts(workspace.run()) == {"added": 1, "unchanged": 1}


@pytest.mark.parametrize("query", ["", ", query: 'SELECT sku, weight AS mass, code, spare FROM source'"])
@pytest.mark.parametrize("argument", ["rows", "rows: 'DataFrame'"])
def test_a_hook_may_pass_on_real_numbers_of_that_look(workspace, sqlite, query, argument):
    workspace.write("passing.py", f"def every_row({argument}): return rows\n")
    mass = "weight" if query else "mass"
    workspace.feed(f"sku,{mass},code,spare", "A,1.5E+12,1,2E+11", "B,2.5,4.00638E+12,")
    workspace.step("on_rows: passing:every_row", source=f"connection: inbox, files: feed.csv{query}")
    assert workspace.rejects(workspace.run(), "line", "field") == [(3, "code")]
    assert sqlite.rows("item") == [("A", "1", 1.5e12)]


@pytest.mark.parametrize(
    "row",
    [
        "{**row, 'code': {'96385074': 'known'}.get(row['ean'])}",
        "{**row, 'code': row.get('ean', '')[:7]}",
        "{name: value.replace('.', '') for name, value in row.items()}",
    ],
)
def test_a_hook_that_needs_the_column_in_any_way_does_not_get_it(workspace, row):
    hook = f"def mend(rows): return rows.from_pylist([{row} for row in rows.to_pylist()])"
    workspace.write("mending.py", f"{hook}\nmend.row_by_row = True\n")
    workspace.step("on_rows: mending:mend")
    assert workspace.rejects(workspace.run(), "line", "field") == [(2, "ean")]
