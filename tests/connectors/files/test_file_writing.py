"""What each format holds, as other libraries read it."""

import csv
import gzip
import io
import json
from datetime import UTC, date, datetime, time
from decimal import Decimal
from xml.etree import ElementTree

import openpyxl
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.workspace import counts
from syncline.connectors.files.target import excel as excel_writing
from syncline.connectors.files.target.writers import write_file
from syncline.definitions.errors import UsageError

TYPED = {
    "sku": ["007", None],
    "id": [9007199254740993, -5],
    "price": pa.array([Decimal("-1.50"), None], pa.decimal128(10, 2)),
    "weight": [0.1, 1e30],
    "active": [True, None],
    "day": [date(2026, 3, 4), date(1850, 1, 1)],
    "at": [datetime(2026, 3, 4, 5, 6, 7, 250000), None],
    "sent": [datetime(2026, 3, 4, 5, 6, 7, tzinfo=UTC), None],
    "opens": [time(9, 30), None],
}
ORDERS = {"id": [1, 2], "city": ["Köln", None], "lines": [[{"sku": "a", "qty": 2}, {"sku": "b", "qty": 1}], []]}


@pytest.fixture
def export(workspace):
    """Runs these columns into a file, and returns its bytes."""
    workspace.connect("shop", {"type": "files", "path": "inbox"})

    def run(columns, file, options="", text=""):
        workspace.step(text, source="given: true", target=f"file: '{file}', {options}")
        run.result = workspace.run(data=pa.table(columns))
        return (
            None
            if run.result.error
            else (workspace.folder / "inbox" / run.result.steps[0].outputs[0].name).read_bytes()
        )

    return run


def cells(content, **dialect):
    return list(csv.reader(io.StringIO(content.decode(), newline=""), **dialect))


def sheet_of(content):
    return openpyxl.load_workbook(io.BytesIO(content)).active


def test_csv_spells_every_type_exactly(export):
    assert export(TYPED, "o.csv").decode().splitlines() == [
        "sku,id,price,weight,active,day,at,sent,opens",
        "007,9007199254740993,-1.50,0.1,true,2026-03-04,2026-03-04 05:06:07.25,2026-03-04 05:06:07Z,09:30:00",
        ",-5,,1e+30,,1850-01-01,,,",
    ]


@pytest.mark.parametrize(
    ("file", "options", "expected"),
    [
        ("o.tsv", "header: false", 'ä|\t1.5\n""\t\n'.encode()),
        ("o.csv", "delimiter: '||', line_ending: crlf", 'a||b\r\n"ä|"||1.5\r\n""||\r\n'.encode()),
        ("o.csv", "decimal_mark: ',', encoding: cp1252", b'a,b\n\xe4|,"1,5"\n"",\n'),
        ("o.csv", "quote: all, encoding: utf-8-sig", '\ufeff"a","b"\n"ä|","1.5"\n"",\n'.encode()),
        ("o.dat", "format: csv, encoding: utf-16", 'a,b\nä|,1.5\n"",\n'.encode("utf-16")),
    ],
)
def test_csv_options(export, file, options, expected):
    assert export({"a": ["ä|", ""], "b": [1.5, None]}, file, options) == expected


def test_a_lone_empty_cell_is_still_a_record(export):
    assert cells(gzip.decompress(export({"a": [None, "x"]}, "o.csv.gz"))) == [["a"], [""], ["x"]]


FORMULAS = ["=1+1", "+A1", "-2+3+cmd|' /C calc'!A0", "@SUM(A1)", "\t=1", "\r1", "  =1", '=HYPERLINK("x","y")']
HARMLESS = ["-5.20", "+49 (30) 1234-5", "-", "-1,5", "-1e-7", "a=b", "x@example.com", "Colours:\n- red (dark)"]


def test_a_csv_report_holds_no_formula(export):
    found = cells(export({"=a": [*FORMULAS, *HARMLESS, "x;=SUM(A1);"]}, "o.csv"))
    assert [cell for (cell,) in found] == ["'=a", *(f"'{one}" for one in FORMULAS), *HARMLESS, "x;'=SUM(A1);"]


@pytest.mark.parametrize(("options", "text"), [("formulas: keep", ""), ("write: changes", "key: a")])
def test_a_feed_for_a_program_holds_its_text_as_it_is(export, options, text):
    assert sorted(cells(export({"a": FORMULAS}, "o.csv", options, text))[1:]) == sorted([one] for one in FORMULAS)


def test_json_keeps_every_digit(export):
    first, second = json.loads(export(TYPED, "o.json", "records: data.items"), parse_float=str)["data"]["items"]
    assert first == {
        "sku": "007",
        "id": 9007199254740993,
        "price": "-1.50",
        "weight": "0.1",
        "active": True,
        "day": "2026-03-04",
        "at": "2026-03-04T05:06:07.25",
        "sent": "2026-03-04T05:06:07Z",
        "opens": "09:30:00",
    }
    assert second == dict.fromkeys(TYPED) | {"id": -5, "weight": "1e+30", "day": "1850-01-01"}


NESTED = """
fields: {id: id, shipTo.city: city}
children:
  - {field: order.lines, rows: {from: lines}, fields: {item.sku: sku, qty: qty}}
  - {field: skus, rows: {from: lines}, fields: {.: sku}}
"""


@pytest.mark.parametrize(
    ("file", "read"),
    [
        ("o.json", json.loads),
        ("o.jsonl", lambda content: list(map(json.loads, content.splitlines()))),
        ("o.parquet", lambda content: pyarrow.parquet.read_table(io.BytesIO(content)).to_pylist()),
    ],
)
def test_dots_nest_and_children_are_lists(export, file, read):
    lines = [{"item": {"sku": "a"}, "qty": 2}, {"item": {"sku": "b"}, "qty": 1}]
    assert read(export(ORDERS, file, text=NESTED)) == [
        {"id": 1, "shipTo": {"city": "Köln"}, "order": {"lines": lines}, "skus": ["a", "b"]},
        {"id": 2, "shipTo": {"city": None}, "order": {"lines": []}, "skus": []},
    ]


def test_nulls_can_be_left_out(export):
    columns = {"a": [None, 1, None], "b.c": [2, None, None], "Item No.": [3, None, None]}
    assert export(columns, "o.jsonl", "omit_nulls: true") == b'{"b":{"c":2},"Item No.":3}\n{"a":1}\n{}\n'
    found = export({"@a": [None], "b.c": [None], "d": [1]}, "o.xml", "omit_nulls: true")
    assert found.splitlines()[1:] == [b"<records>", b"<record><d>1</d></record>", b"</records>"]


def test_xml_has_attributes_and_repeating_elements(export):
    text = """
    fields: {"@id": id, City: city, City.@lang: {value: de}}
    children: [{field: Lines.Line, rows: {from: lines}, fields: {"@qty": qty, .: sku}}]
    """
    found = export(ORDERS, "o.xml", "records: Export/Orders/Order, namespace: 'urn:a&b', encoding: ascii", text)
    assert found.decode().splitlines() == [
        '<?xml version="1.0" encoding="US-ASCII"?>',
        '<Export xmlns="urn:a&amp;b"><Orders>',
        '<Order id="1"><City lang="de">K&#246;ln</City>'
        '<Lines><Line qty="2">a</Line><Line qty="1">b</Line></Lines></Order>',
        '<Order id="2"><City lang="de"></City><Lines></Lines></Order>',
        "</Orders></Export>",
    ]


def test_xml_names_may_have_a_declared_prefix(export):
    root = ElementTree.fromstring(export({"g:id": [1]}, "o.xml", "records: 'g:Item', namespaces: {g: 'urn:g'}"))
    assert root.findtext("{urn:g}Item/{urn:g}id") == "1"


def test_a_column_that_cannot_name_an_element_is_refused(export):
    assert export({"Item No": [1]}, "o.xml") is None
    assert "job.yaml:3: 'Item No' is no name for an XML element" in export.result.error


def test_parquet_keeps_the_types(export):
    assert pyarrow.parquet.read_table(io.BytesIO(export(TYPED, "o.parquet"))) == pa.table(TYPED)


def test_excel_cells_are_typed_and_lose_no_digit(export):
    sheet = sheet_of(export(TYPED, "o.xlsx", "sheet: Open orders"))
    assert sheet.title == "Open orders"
    moments = datetime(2026, 3, 4), datetime(2026, 3, 4, 5, 6, 7, 250000), datetime(2026, 3, 4, 5, 6, 7), time(9, 30)
    assert list(sheet.values) == [
        tuple(TYPED),
        ("007", "9007199254740993", -1.5, 0.1, True, *moments),
        (None, -5, None, 1e30, None, "1850-01-01", None, None, None),
    ]
    assert (sheet["C2"].number_format, sheet["H2"].number_format) == ("0.00", 'yyyy-mm-dd hh:mm:ss "UTC"')


def test_a_number_that_excel_would_round_is_text(export):
    amounts = ["1234567890123.45", "12345678901234.56", "0", "1000000000000000"]
    columns = {"a": amounts, "b": [float("nan"), float("inf"), 0.0, None]}
    sheet = sheet_of(export(columns, "o.xlsx", "header: false", "fields: {a: {type: decimal}, b: b}"))
    assert list(sheet.values) == [(1234567890123.45, "nan"), (amounts[1], "inf"), (0, 0), (amounts[3], None)]


def test_an_excel_cell_is_never_a_formula_or_a_link(export):
    texts = ["=1+1", "{=A1}", "@SUM(A1)", "https://example.com/", "#N/A", "<r><t>x</t></r>"]
    found = [(cell.value, cell.data_type, cell.hyperlink) for (cell,) in sheet_of(export({"=a": texts}, "o.xlsx")).rows]
    assert found == [(text, "s", None) for text in ("=a", *texts)]


def test_more_rows_than_a_sheet_holds_are_refused_before_a_cell_is_written(export, workspace, monkeypatch):
    monkeypatch.delattr(excel_writing, "Workbook")
    assert export({"a": pa.repeat(True, 1 << 20)}, "o.xlsx") is None
    assert "holds 1,048,575 records" in export.result.error
    assert not list((workspace.folder / "inbox").iterdir())


@pytest.mark.parametrize(
    ("file", "options", "good", "bad", "reason"),
    [
        ("o.xml", "", "a\tb", "a\x0bb", "control character"),
        ("o.csv", "encoding: cp1252", "5 €", "5 ₹", "cp1252 lacks"),
        ("o.xlsx", "", "ä" * 32767, "😀" * 16384, "32,767 characters"),
        ("o.json", "", 1.5, float("nan"), "NaN"),
    ],
    ids=["xml", "csv", "excel", "json"],
)
def test_what_a_format_cannot_hold_rejects_its_row(export, workspace, file, options, good, bad, reason):
    export({"a": [good, bad, None]}, file, options)
    assert counts(export.result) == {"added": 2, "rejected": 1}
    ((field, why),) = workspace.rejects(export.result, "field", "reason")
    assert (field, reason in why) == ("a", True)


def test_a_file_without_rows_is_still_of_its_format(export):
    nothing = {"a": pa.array([], pa.int64())}
    assert json.loads(export(nothing, "o.json")) == []
    assert export(nothing, "o.jsonl") == b""
    assert list(ElementTree.fromstring(export(nothing, "o.xml"))) == []
    assert list(sheet_of(export(nothing, "o.xlsx")).values) == [("a",)]
    assert pyarrow.parquet.read_table(io.BytesIO(export(nothing, "o.parquet"))) == pa.table(nothing)


@given(texts=st.lists(st.text("ab \t\r\n\"'\\,<>&]é😀\x85\u2028").map("x{}".format), min_size=2, max_size=6))
def test_any_text_comes_back(tmp_path_factory, texts):
    rows = pa.table({"a": ["skipped", *texts]}).slice(1)

    def written(name, rows=rows):
        path = tmp_path_factory.getbasetemp() / name
        assert write_file(path, rows.schema, [rows.slice(0, 1), rows.slice(1)]) == len(texts)
        return path.read_bytes()

    assert cells(written("o.csv"))[1:] == [[text] for text in texts]
    assert json.loads(written("o.json")) == rows.to_pylist()
    assert list(map(json.loads, written("o.jsonl").decode().splitlines())) == rows.to_pylist()
    records = ElementTree.fromstring(written("o.xml", rows.append_column("@b", rows["a"])))
    assert [(record.findtext("a"), record.get("b")) for record in records] == [(text, text) for text in texts]


def test_a_local_file_is_whole_or_absent(tmp_path):
    def breaking():
        yield rows
        raise KeyboardInterrupt

    rows = pa.table({"a": [1]})
    with pytest.raises(KeyboardInterrupt):
        write_file(tmp_path / "o.xlsx", rows.schema, breaking())
    with pytest.raises(UsageError, match=r"End its name in \.csv"):
        write_file(tmp_path / "o.pdf", rows.schema, [rows])
    assert not list(tmp_path.iterdir())
