"""BAPIs as sources, over SAP's SOAP RFC endpoint."""

import pytest
from lxml import etree

from support.soap_service import Fault, SapSystem
from support.workspace import counts, notes

DELETE = "delete: {max_percent: 100}"


def message(kind, text):
    return {"TYPE": kind, "ID": "V4", "NUMBER": "233", "MESSAGE": text}


@pytest.fixture
def sap(workspace, sqlite, web):
    results = {
        "CURRENCY": "EUR",
        "CUSTOMER": {"KUNNR": "0000001000", "NAME": "Müller & Söhne"},
        "ORDERS": [{"VBELN": "0001", "SHIPPED": "2026-03-04"}, {"VBELN": "0002", "SHIPPED": "0000-00-00"}],
        "ITEMS": [
            {"DOC": doc, "POSNR": at} for doc, at in (("0002", "10"), ("0001", "10"), ("0002", "20"), ("9", "1"))
        ],
        "RETURN": [],
    }
    system = SapSystem(Z_ORDERS=lambda request: results)
    system.results, system.server = results, web(system)
    system.options = {"type": "sap", "url": system.server.url, "client": "100", "language": "DE"}
    system.options |= {"auth": {"basic": {"user": "RFCUSER", "password": "open-sesame"}}}
    workspace.connect("sap", system.options)
    sqlite.run(
        "CREATE TABLE orders (vbeln TEXT PRIMARY KEY, shipped DATE, currency TEXT, name TEXT)",
        "CREATE TABLE line (vbeln TEXT REFERENCES orders, posnr INTEGER, PRIMARY KEY (vbeln, posnr))",
    )
    return system


def step(workspace, source="records: ORDERS", text=DELETE):
    workspace.step(text, source=f"connection: sap, bapi: Z_ORDERS, {source}", target="table: orders")


def test_a_table_with_values_a_structure_and_a_second_table_as_children(workspace, sqlite, sap):
    fields = "fields: {vbeln: VBELN, shipped: SHIPPED, currency: ../../CURRENCY, name: ../../CUSTOMER/NAME}"
    children = "children: [{table: line, rows: {from: ITEMS/item}}]"
    step(workspace, "records: orders, nest: {ITEMS: {DOC: VBELN}}", f"{fields}\n{children}")
    assert workspace.run().status == "success"
    assert sqlite.rows("orders") == [
        ("0001", "2026-03-04", "EUR", "Müller & Söhne"),
        ("0002", None, "EUR", "Müller & Söhne"),
    ]
    assert sqlite.rows("line") == [("0001", 10), ("0002", 10), ("0002", 20)]
    assert [one.query for one in sap.server.asked] == [{"sap-client": "100", "sap-language": "DE"}]
    del sap.results["ITEMS"][:2]
    assert counts(workspace.run()) == {"changed": 2, "deleted": 2} and sqlite.rows("line") == [("0002", 20)]


@pytest.mark.parametrize(
    ("source", "fields", "row"),
    [
        ("records: CUSTOMER", "vbeln: KUNNR, name: NAME", ("0000001000", "Müller & Söhne")),
        ("", "vbeln: CUSTOMER/KUNNR, name: CURRENCY", ("0000001000", "EUR")),
        ("tables: [ITEMS]", 'vbeln: CURRENCY, name: "count(ITEMS/item)"', ("EUR", "4")),
    ],
)
def test_a_structure_or_the_functions_values_are_one_record(workspace, sqlite, sap, source, fields, row):
    step(workspace, source, f"fields: {{{fields}}}")
    assert counts(workspace.run()) == {"added": 1} and sqlite.rows("orders", "vbeln, name") == [row]


def test_parameters_structures_and_parameter_tables(workspace, sap):
    sap.operations["_-ACME_-ORDERS"] = sap.operations["Z_ORDERS"]
    workspace.job("""
        parameters: {who: text, unset: text, day: date, all: boolean}
        steps:
          - source:
              connection: sap
              bapi: /ACME/ORDERS
              records: ORDERS
              params:
                since: ":day"
                FLAGS: {ALL: ":all", GONE: ":unset"}
                RANGE: [{SIGN: I, LOW: ":who"}, {SIGN: I, LOW: ":unset"}]
            target: {connection: shop, table: orders}
    """)
    assert counts(workspace.run(parameters={"who": "<a&b>", "day": "2026-03-04", "all": "true"})) == {"added": 2}
    assert "".join(etree.tostring(one, method="c14n", exclusive=True).decode() for one in sap.requests[0]) == (
        "<SINCE>2026-03-04</SINCE><FLAGS><ALL>X</ALL></FLAGS>"
        "<RANGE><item><SIGN>I</SIGN><LOW>&lt;a&amp;b&gt;</LOW></item></RANGE><ORDERS></ORDERS><RETURN></RETURN>"
    )


@pytest.mark.parametrize(
    "returned", [[message("S", "Fine"), message("E", "No such plant")], message("A", "No such plant")], ids=["E", "A"]
)
def test_an_error_in_return_fails_the_step_and_deletes_nothing(workspace, sqlite, sap, returned):
    step(workspace)
    workspace.run()
    sap.results |= {"RETURN": returned, "ORDERS": sap.results["ORDERS"][:1]}
    result = workspace.run()
    assert result.status == "failed" and "Z_ORDERS failed: No such plant (" in result.steps[0].error
    assert len(sqlite.rows("orders")) == 2


def test_a_warning_is_a_note_also_under_another_name(workspace, sap):
    sap.results["ET_LOG"] = [message("W", "Prices are old"), message("I", "Hello")]
    step(workspace, "records: ORDERS, messages: ET_LOG")
    result = workspace.run()
    assert counts(result) == {"added": 2} and "Z_ORDERS warns: Prices are old (W V4 233)." in notes(result)
    assert "Hello" not in notes(result)


def test_an_exception_fails_the_step(workspace, sap):
    def refuse(request):
        raise Fault("Client", "NOT_AUTHORIZED", "<Z_ORDERS.Exception><Name>NOT_AUTHORIZED</Name></Z_ORDERS.Exception>")

    sap.operations["Z_ORDERS"] = refuse
    step(workspace)
    assert workspace.run().steps[0].error.endswith("Client fault: NOT_AUTHORIZED")


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("records: CUSTOMR", "returns no 'CUSTOMR'. Did you mean 'CUSTOMER'?"),
        ("records: CURRENCY", "CURRENCY is a single value"),
        ("records: ORDERS, messages: LOG", "returns no 'LOG'"),
        ("records: ORDERS, nest: {ITEMS: {DOCS: VBELN}}", "ITEMS has no field 'DOCS'. Did you mean 'DOC'?"),
    ],
)
def test_a_result_that_is_not_there_is_no_empty_source(workspace, sap, source, said):
    step(workspace, source)
    assert said in workspace.run().steps[0].error


def test_another_client_holds_deletes(workspace, sap):
    step(workspace)
    workspace.run()
    del sap.results["ORDERS"][0]
    workspace.connect("sap", sap.options | {"client": "200"})
    assert counts(workspace.run()) == {"unchanged": 1, "held": 1}


def test_a_function_that_pages(workspace, sap):
    def some(request):
        skip = int(request.findtext("ROWSKIPS"))
        return {"ORDERS": [{"VBELN": n} for n in range(7)][skip : skip + int(request.findtext("ROWCOUNT"))]}

    sap.operations["Z_ORDERS"] = some
    step(workspace, "records: ORDERS, paging: {offset: ROWSKIPS, size: 3, size_param: ROWCOUNT}")
    result = workspace.run()
    assert (result.status, counts(result)) == ("success", {"added": 7})
