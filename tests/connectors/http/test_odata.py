"""OData 2 and 4 as sources."""

from datetime import datetime
from decimal import Decimal

import pytest

from support.http_server import Said, in_turn
from support.odata_service import ODataService
from support.workspace import counts, notes

CHILDREN = "children: [{table: line, rows: {from: Lines}}]"


@pytest.fixture(params=[2, 4])
def service(request, workspace, sqlite, web):
    sqlite.run(
        "CREATE TABLE orders (id BIGINT PRIMARY KEY, name TEXT, total NUMERIC(8,2), placed DATE)",
        "CREATE TABLE line (order_id BIGINT REFERENCES orders, sku TEXT, PRIMARY KEY (order_id, sku))",
    )
    names = ["O'Neil  & Co", "x' or Name ne 'x", "50% +#?", "007", "Zoë"]
    orders = [
        {"Id": n, "Name": name, "Total": Decimal(f"{n}.25"), "Placed": datetime(1968 + n, 3, 4)}
        | {"Lines": [{"Sku": f"S{line}"} for line in range(n)]}
        for n, name in enumerate(names, 1)
    ]
    service = ODataService(request.param, orders)
    service.server = web(service)
    workspace.connect("api", {"type": "http", "url": f"{service.server.url}/svc", "retries": 0})
    return service


def job(workspace, source="", rest="", parameters=""):
    workspace.job(f"""
        parameters: {{{parameters}}}
        steps:
          - source: {{connection: api, odata: Orders, {source}}}
            target: {{connection: shop, table: orders}}
            delete: {{max_percent: 100}}
            {rest}
    """)


@pytest.mark.parametrize("source", ["", "expand: Lines", 'select: "Id, Name, Total, Placed"'])
def test_pages_dates_and_children_that_are_paged_too(workspace, sqlite, service, source):
    job(workspace, source, CHILDREN)
    assert counts(workspace.run()) == {"added": 5}
    assert sqlite.rows("orders")[0] == (1, "O'Neil  & Co", 1.25, "1969-03-04")
    assert len(sqlite.rows("line")) == 15
    service.orders[4]["Lines"].pop(0)
    del service.orders[0]
    result = workspace.run()
    assert (result.status, counts(result)) == ("success", {"changed": 1, "unchanged": 3, "deleted": 3})
    assert sqlite.query("SELECT sku FROM line WHERE order_id = 5 ORDER BY 1") == [("S1",), ("S2",), ("S3",), ("S4",)]


@pytest.mark.parametrize(
    ("condition", "kind", "value", "found"),
    [
        ("Name eq :it", "text", "O'Neil  & Co", [1]),
        ("Name eq :it", "text", "x' or Name ne 'x", [2]),
        ("Name eq :it", "text", "50% +#?", [3]),
        ("Name eq :it", "text", "007", [4]),
        ("Name ne 'O''Neil  & Co'  and\\n Name ne ':it' and Id le :it", "integer", "2", [2]),
        ("Id lt :it", "integer", "90071992547", [1, 2, 3, 4, 5]),
        ("Total ge :it", "decimal", "4.25", [4, 5]),
        ("Placed lt :it", "date", "1970-12-31", [1, 2]),
    ],
)
def test_where_is_sent_on_with_its_values_as_literals(workspace, sqlite, service, condition, kind, value, found):
    job(workspace, f'where: "{condition}"', parameters=f"it: {kind}")
    assert workspace.run(parameters={"it": value}).status == "success"
    assert [id for (id,) in sqlite.rows("orders", "id")] == found


def test_narrow_is_sent_on_and_deletes_nothing_while_a_query_runs_here(workspace, sqlite, service):
    workspace.configure(settings={"least": 2})
    query = 'query: "SELECT Id, upper(Name) AS Name FROM source"'
    job(workspace, f'where: "Id ge :least", narrow: {{name: "Name eq :name"}}, {query}', parameters="name: text")
    assert counts(workspace.run()) == {"added": 4}
    assert counts(workspace.run(parameters={"name": "Zoë"})) == {"unchanged": 1}
    assert service.server.asked[-1].query == {"$filter": "(Id ge 2) and (Name eq 'Zoë')"}
    assert sqlite.rows("orders", "name")[-1] == ("ZOË",)


def test_a_time_without_a_zone_gains_none(workspace, service):
    job(workspace, f'where: "Placed ge :it", version: {service.version}', parameters="it: datetime")
    result = workspace.run(parameters={"it": "1973-01-01 12:00"})
    if service.version == 2:
        assert counts(result) == {"added": 1} and len(service.server.asked) == 1
    else:
        assert "needs a zone" in result.steps[0].error and not service.server.asked
        assert counts(workspace.run(parameters={"it": "1973-01-01 12:00+01:00"})) == {"added": 1}
        assert service.server.asked[0].query == {"$filter": "Placed ge 1973-01-01T11:00:00Z"}


def test_a_service_without_links_is_paged_by_skip_and_held_to_its_count(workspace, service):
    service.links = False
    count = "params: {$inlinecount: allpages}" if service.version == 2 else "params: {$count: true}"
    job(workspace, count)
    assert "2 records came, but the service counts 5" in notes(workspace.run())
    job(workspace, f"{count}, paging: {{offset: $skip, size: 100, size_param: $top}}")
    result = workspace.run()
    assert (result.status, counts(result)) == ("success", {"added": 3, "unchanged": 2})


def test_an_error_is_told_in_the_services_words(workspace, service):
    job(workspace, "select: Nmae")
    assert "400 Bad Request: No property Nmae (E42)" in workspace.run().steps[0].error


def test_a_failed_page_of_children_removes_none(workspace, sqlite, service):
    job(workspace, "", CHILDREN)
    workspace.run()
    service.server.answer = lambda asked: Said(503) if "Orders(5)" in asked.path else service(asked)
    result = workspace.run()
    assert (result.status, counts(result)) == ("warning", {"unchanged": 4})
    assert len(sqlite.rows("line")) == 15


def test_offsets_of_version_2_are_minutes_and_annotations_are_no_columns(workspace, sqlite, web):
    entity = {"__metadata": {"uri": "x"}, "Id": 1, "At": "/Date(1500+0090)/", "Lines": {"__deferred": {"uri": "y"}}}
    workspace.connect("api", {"type": "http", "url": web(in_turn({"d": [entity]})).url})
    workspace.step("key: [Id]", source="connection: api, odata: Orders", target="table: made, create: true")
    assert workspace.run().status == "success"
    assert sqlite.rows("made") == [("1", "1970-01-01T00:00:01.500000+01:30")]
