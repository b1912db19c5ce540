"""Reading a web service: its parameters, its pages, and reads that are not complete."""

import json
import threading
from threading import Event

import pytest

from support.http_server import DROP, Said, in_turn
from support.workspace import counts, notes
from syncline.connectors.http.source import paging as paging_module
from syncline.connectors.http.source.pages import JsonPage
from syncline.definitions.errors import DefinitionError, SynclineError

CAP = 4  # records a page, whatever is asked for
DELETE = "delete: {max_percent: 100}"


class Catalogue:
    """Serves its items in every way of paging at once. `before[n]` is called ahead of the nth request."""

    def __init__(self, size=10):
        self.items = [{"sku": f"A{number:02}", "qty": number} for number in range(size)]
        self.before, self.calls = {}, 0

    def __call__(self, asked):
        self.calls += 1
        if said := self.before.get(self.calls, lambda: None)():
            return said
        query, size = asked.query, min(int(asked.query.get("limit", CAP)), CAP)
        start = int(query.get("skip") or query.get("token", "t0")[1:]) + (int(query.get("page", 1)) - 1) * size
        start += sum(item["sku"] <= query.get("after", "") for item in self.items)
        more = start + size < len(self.items)
        body = {"data": self.items[start : start + size], "count": len(self.items)}
        headers = {"X-Total-Count": len(self.items)}
        link = f"?skip={start + size}"
        if asked.path == "/header" and more:
            headers["Link"] = f'</header?skip=0>; rel="first", </header{link}>; rel="next"'
        body |= {"/link": {"links": {"next": link if more else None}}, "/more": {"has_more": more}}.get(asked.path, {})
        body |= {"meta": {"token": f"t{start + size}"}} if asked.path == "/cursor" and more else {}
        return Said(200, body, headers)

    def rows(self):
        return [(item["sku"], item["qty"]) for item in self.items]


WAYS = {
    "link": "path: /link, paging: {next: links.next}",
    "header": "path: /header, paging: {link_header: true, total_header: X-Total-Count}",
    "cursor": "path: /cursor, paging: {cursor: meta.token, param: token}",
    "last": "path: /more, paging: {last: sku, param: after, more: has_more}",
    "offset": "paging: {offset: skip, size: 100}",
    "page": "paging: {page: page, start: 1, size: 100}",
    "counted": "paging: {page: page, start: 1, total: count}",
}


@pytest.fixture
def serve(workspace, sqlite, web):
    sqlite.run("CREATE TABLE item (sku VARCHAR(20) PRIMARY KEY, qty INTEGER)")

    def start(answer, source="", text=DELETE, **connection):
        server = web(answer)
        workspace.connect("api", {"type": "http", "url": server.url, "retries": 1} | connection)
        workspace.step(text, source=f"connection: api, {source}")
        return server

    return start


@pytest.mark.parametrize("size", [1, 8, 10])
@pytest.mark.parametrize("way", WAYS)
def test_every_way_of_paging_reads_each_record_once(workspace, sqlite, serve, way, size):
    serve(catalogue := Catalogue(size + 1), f"records: data, {WAYS[way]}")
    assert counts(workspace.run()) == {"added": size + 1}
    del catalogue.items[0]
    result = workspace.run()
    assert (result.status, counts(result)) == ("success", {"unchanged": size, "deleted": 1})
    assert sqlite.rows("item") == catalogue.rows()


@pytest.mark.parametrize(
    "bad",
    [
        Said(500, "down"),
        Said(404, "expired"),
        DROP,
        Said(200, '{"data": [{"sku": "A04", "qty": 4}, {"sk'),
        Said(200, "<html><body>Log in</body></html>"),
        Said(200, "<error>quota</error>"),
        Said(200, {"error": "quota"}),
        Said(200, {"data": "quota"}),
        Said(200, ""),
    ],
)
@pytest.mark.parametrize("way", ["link", "page"])
def test_a_failed_page_deletes_nothing_and_a_failed_first_page_fails(workspace, sqlite, serve, way, bad):
    server = serve(catalogue := Catalogue(), f"records: data, {WAYS[way]}")
    workspace.run()
    catalogue.items[0]["qty"] = 99
    server.answer = lambda asked: bad if asked.query.get("skip") or asked.query.get("page") == "2" else catalogue(asked)
    result = workspace.run()
    assert (result.status, counts(result)) == ("warning", {"changed": 1, "unchanged": 3})
    assert "The source is incomplete: page 2 failed." in notes(result)
    server.answer = in_turn(bad)
    assert workspace.run().status == "failed"
    assert sqlite.rows("item") == catalogue.rows()


@pytest.mark.parametrize(
    ("way", "change", "said"),
    [
        ("offset", lambda items: items.pop(0), "records moved"),
        ("offset", lambda items: (items.pop(0), items.append({"sku": "B", "qty": 0})), "records moved"),
        ("offset", lambda items: items.insert(0, {"sku": "A", "qty": 0}), "records moved"),
        ("page", lambda items: items.insert(4, items.pop(0)), "records moved"),
        ("page", lambda items: items.pop(0), "records moved"),
        ("counted", lambda items: items.pop(0), "the service counts 9 and 10"),
        ("counted", lambda items: (items.pop(0), items.append({"sku": "B", "qty": 0})), "records moved"),
    ],
)
def test_rows_that_shift_between_pages_delete_nothing(workspace, sqlite, serve, way, change, said):
    serve(catalogue := Catalogue(), f"records: data, {WAYS[way]}")
    workspace.run()
    catalogue.before[catalogue.calls + 2] = lambda: change(catalogue.items) and None
    result = workspace.run()
    assert result.status == "warning" and said in notes(result)
    assert set(Catalogue().rows()) <= set(sqlite.rows("item"))
    assert workspace.run().status == "success"
    assert sqlite.rows("item") == sorted(catalogue.rows())


def test_numbered_pages_are_read_again_before_absence_counts(workspace, serve):
    serve(catalogue := Catalogue(), f"records: data, {WAYS['page']}")
    workspace.run()
    del catalogue.items[0]
    second_read = 5  # after three pages and the empty one
    catalogue.calls, catalogue.before = 0, {second_read: lambda: Said(404, "expired")}
    result = workspace.run()
    assert counts(result) == {"unchanged": 9} and "the pages could not be read again" in notes(result)
    catalogue.calls, catalogue.before = 0, {second_read: lambda: catalogue.items.append({"sku": "B", "qty": 0})}
    result = workspace.run()
    assert (result.status, counts(result)) == ("success", {"unchanged": 9, "deleted": 1})


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("path: /link", "points to another with 'links.next'"),
        ("path: /header", "points to another with its Link header"),
        ("path: /more", "points to another with 'has_more'"),
        ("path: /link, paging: {next: link.next}", "points to another with 'links.next'"),
        ("path: /cursor, paging: {cursor: meta.tokens, param: token}", "points to another with 'meta.token'"),
        ("path: /cursor, paging: {cursor: meta.token, param: wrong}", "page 2 repeats an earlier one"),
        ("path: /more, paging: {cursor: nowhere, param: token, more: has_more}", "there is more, but not where"),
        ("paging: {offset: wrong}", "page 2 repeats an earlier one"),
        ("paging: {page: wrong, start: 1}", "page 2 repeats an earlier one"),
        ("paging: {next: nowhere, total: count}", "4 records came, but the service counts 10"),
    ],
)
def test_paging_that_is_missing_or_wrong_is_no_complete_read(workspace, serve, source, said):
    serve(Catalogue(), f"records: data, {source}")
    result = workspace.run()
    assert (result.status, counts(result)) == ("warning", {"added": 4})
    assert said in notes(result)


@pytest.mark.parametrize(("size", "status"), [(10, "warning"), (3, "success")])
def test_a_mistyped_flag_is_named_once_a_second_page_shows_that_it_is_missing(workspace, serve, size, status):
    serve(Catalogue(size), "records: data, path: /more, paging: {last: sku, param: after, more: hasmore}")
    result = workspace.run()
    assert (result.status, counts(result)) == (status, {"added": size})
    assert ("Did you mean 'has_more'?" in notes(result)) == (status == "warning")


def test_a_loop_of_links_or_of_empty_pages_ends(workspace, serve, monkeypatch):
    server = serve(
        lambda asked: {"data": [{"sku": f"A{len(server.asked)}"}], "next": f"?at={len(server.asked) % 2}"},
        "records: data, paging: {next: next}",
    )
    assert "page 3 leads back to an earlier one" in notes(workspace.run())
    monkeypatch.setattr(paging_module, "MAX_EMPTY_PAGES", 5)
    server.answer = lambda asked: {"data": [], "next": f"?at={len(server.asked)}"}
    assert "5 pages in a row were empty" in notes(workspace.run())


def test_an_empty_page_with_a_link_is_not_the_end(workspace, serve):
    pages = [{"data": [], "next": "?a"}, {"data": [{"sku": "A"}], "next": "?b"}, {"data": None, "next": "?c"}]
    serve(in_turn(*pages, {"data": [{"sku": "B"}], "next": ""}), "records: data, paging: {next: next}")
    result = workspace.run()
    assert (result.status, counts(result)) == ("success", {"added": 2})


@pytest.mark.parametrize("past", [Said(404, "no such page"), [{"sku": "C"}], Said(204)])
def test_a_service_may_refuse_or_repeat_the_page_after_a_short_one(workspace, serve, past):
    pages = [[{"sku": "A"}, {"sku": "B"}], [{"sku": "C"}], past]
    serve(lambda asked: pages[int(asked.query["p"])], "paging: {page: p, start: 0}")
    result = workspace.run()
    assert (result.status, counts(result)) == ("success", {"added": 3})


def test_a_next_link_to_another_host_gets_no_credentials(workspace, serve, web):
    other = web(in_turn({"data": [{"sku": "B"}]}))
    home = serve(
        in_turn({"data": [{"sku": "A"}], "next": f"{other.url}/more?sig=a%2Fb"}),
        "records: data, params: {site: x}, paging: {next: next}",
        auth={"api_key": {"query": "key", "value": "s3cret-key-1"}},
        headers={"X-Token": "s3cret-token-2"},
    )
    assert counts(workspace.run()) == {"added": 2}
    assert (home.asked[0].query, home.asked[0].headers["X-Token"]) == (
        {"site": "x", "key": "s3cret-key-1"},
        "s3cret-token-2",
    )
    assert other.asked[0].query == {"sig": "a/b"} and "s3cret" not in str(other.asked[0].headers)


def test_the_next_page_is_fetched_while_this_one_is_read(workspace, serve, monkeypatch):
    serve(catalogue := Catalogue(), f"records: data, {WAYS['link']}")
    asked_again, overlapped, rows = Event(), [], JsonPage.rows
    catalogue.before[2] = asked_again.set
    monkeypatch.setattr(JsonPage, "rows", lambda *given: overlapped.append(asked_again.wait(30)) or rows(*given))
    assert counts(workspace.run()) == {"added": 10} and all(overlapped)


def test_a_step_that_gives_up_does_not_wait_for_the_next_page(workspace, serve, monkeypatch):
    server = serve(catalogue := Catalogue(), f"records: data, {WAYS['link']}")
    asked_again = Event()
    catalogue.before[2] = lambda: (asked_again.set(), server.closing.wait()) and DROP

    def give_up(*given):
        asked_again.wait(30)
        raise SynclineError("enough")

    monkeypatch.setattr(JsonPage, "rows", give_up)
    assert workspace.run().steps[0].error == "enough"
    assert len(server.asked) == 2 and "syncline-http" not in [thread.name for thread in threading.enumerate()]


def test_a_timeout_ends_the_wait_for_a_page_and_loads_nothing(workspace, sqlite, serve):
    server = serve(catalogue := Catalogue(), f"records: data, {WAYS['link']}", "timeout: 1s")
    catalogue.before[2] = lambda: server.closing.wait() and DROP
    assert workspace.run().status == "failed"
    assert sqlite.rows("item") == [] and len(server.asked) <= 2


def _with_parameters(workspace, parameters, source, rest=DELETE):
    workspace.job(f"""
        parameters: {{{parameters}}}
        steps:
          - source: {{connection: api, {source}}}
            target: {{connection: shop, table: item}}
            {rest}
    """)


def test_parameters_and_settings_stay_values_in_the_url(workspace, serve):
    server = serve(in_turn([{"sku": "A"}]))
    workspace.configure(settings={"company": "a/b ?#%"})
    _with_parameters(
        workspace,
        "q: text, day: date, unset: text, all: {type: boolean, default: yes}",
        r"""path: "/c/:company/it", params: {q: "name::q", from: ":day", x: ":unset", all: ":all", t: '\:q 12:30'}""",
    )
    assert workspace.run(parameters={"q": "a&b=c +é", "day": "2026-03-04"}).status == "success"
    assert server.asked[0].path == "/c/a%2Fb%20%3F%23%25/it"
    assert server.asked[0].query == {"q": "name:a&b=c +é", "from": "2026-03-04", "all": "true", "t": ":q 12:30"}
    workspace.configure(settings={"company": ".."})
    assert "':company' is part of the path" in workspace.run().steps[0].error and len(server.asked) == 1


def test_another_value_of_a_parameter_holds_deletes(workspace, sqlite, serve):
    serve(lambda asked: [{"sku": asked.query["site"]}])
    _with_parameters(workspace, "site: text", 'params: {site: ":site"}')
    workspace.run(parameters={"site": "north"})
    assert counts(workspace.run(parameters={"site": "south"})) == {"added": 1, "held": 1}
    _with_parameters(workspace, "site: text", "params: {site: west}")
    assert counts(workspace.run()) == {"added": 1, "held": 2}


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ('params: {a: ":sinse"}', "':sinse' is neither a parameter nor a setting. Did you mean 'since'"),
        ('path: "/:nobody"', "':nobody' is neither"),
        ('params: {a: ":since"}', "filtered by a moving date"),
        ("path: 'https://elsewhere.example.com/'", "must lie below"),
        ("path: '/a?b=1'", "go under 'params'"),
        ("params: {a: {b: c}}", "must be a single value"),
        ("paging: {next: a, offset: b}", "exactly one of"),
        ("paging: {cursor: a}", "needs 'param'"),
        ("paging: {page: p}", "needs 'start'"),
        ("paging: {next: a, start: 1}", "'start' has no effect"),
        ("params: {skip: 1}, paging: {offset: skip}", "'skip' is set by 'paging'"),
        ("select: a", "no effect without 'odata'"),
        ("odata: A, records: b", "no effect beside 'odata'"),
        ("odata: A, params: {$filter: b}", "write '\\$filter' as 'where'"),
    ],
)
def test_a_wrong_source_is_refused_with_its_line(workspace, serve, source, said):
    serve(in_turn([]))
    _with_parameters(workspace, "since: {type: relative_date, default: -7}", source)
    with pytest.raises(DefinitionError, match=f"jobs/job.yaml:[35]: .*{said}"):
        workspace.request()


ORDERS_JSON = """{"orders": [
  {"id": 9007199254740993, "ship": {"city": "Köln"},
   "lines": [{"sku": "007", "price": 0.10}, {"sku": "B", "price": 2}]},
  {"id": 2, "lines": []}, {"id": 3, "lines": [{"sku": "C", "price": "much"}]}]}"""
ORDERS_XML = """<?xml version="1.0" encoding="ENCODING"?><reply xmlns="urn:x"><orders>
  <order><id>9007199254740993</id><ship><city>Köln</city></ship>
    <lines><sku>007</sku><price>0.10</price></lines><lines><sku>B</sku><price>2</price></lines></order>
  <order><id>2</id></order><order><id>3</id><lines><sku>C</sku><price>much</price></lines></order></orders></reply>"""


@pytest.mark.parametrize(
    ("said", "records", "city"),
    [
        (ORDERS_JSON, "records: orders", "ship.city"),
        (ORDERS_JSON.replace("\n", "\r\n").encode("utf-8-sig"), "records: orders", "ship.city"),
        (ORDERS_JSON.encode("utf-16"), "records: orders", "ship.city"),
        (
            Said(200, ORDERS_JSON.encode("cp1252"), {"Content-Type": "text/json; charset=cp1252"}),
            "records: orders",
            "ship.city",
        ),
        (ORDERS_XML.replace("ENCODING", "iso-8859-1").encode("latin-1"), "records: orders/order", "ship/city"),
        (ORDERS_XML.replace("ENCODING", "utf-16").encode("utf-16"), "", "ship/city"),
    ],
    ids=["json", "bom", "utf-16", "charset", "xml", "obvious-xml"],
)
def test_paths_children_exact_numbers_and_absent_keys(workspace, sqlite, serve, said, records, city):
    serve(in_turn(said))
    sqlite.run(
        "CREATE TABLE orders (id BIGINT PRIMARY KEY, city TEXT)",
        "CREATE TABLE line (parent BIGINT REFERENCES orders, sku TEXT, price NUMERIC(8,2), PRIMARY KEY (parent, sku))",
        "INSERT INTO orders VALUES (2, 'kept')",
    )
    text = f"fields: {{id: id, city: {city}}}\nchildren: [{{table: line, rows: {{from: lines}}}}]"
    workspace.step(text, source=f"connection: api, {records}", target="table: orders")
    result = workspace.run()
    assert workspace.rejects(result, "key", "value") == [("3", "much")]
    assert sqlite.rows("orders") == [(2, "kept"), (9007199254740993, "Köln")]
    assert sqlite.rows("line", "sku, price") == [("007", 0.1), ("B", 2)]


def test_xml_pages_and_a_filter_that_runs_here(workspace, sqlite, serve):
    def answer(asked):
        start = int(asked.query["skip"])
        items = "".join(f'<p:item sku="A{n}"><qty>{n}</qty></p:item>' for n in range(start, min(start + 3, 7)))
        return f'<list xmlns:p="urn:p" total="7">{items}</list>'

    serve(answer, 'records: "p:item", paging: {offset: skip, total: "@total"}, where: qty > 3')
    assert workspace.run().status == "success"
    assert sqlite.rows("item") == [("A4", 4), ("A5", 5), ("A6", 6)]


@pytest.mark.parametrize(
    ("body", "records", "said"),
    [
        (json.dumps({"items": []}), "records: itmes", "Did you mean 'items'?"),
        (json.dumps({"a": {"items": []}}), "", "Set `records` to one of: a.items"),
        ("<a><item><sku>A</sku></item><item/></a>", "records: itme", "Did you mean 'item'?"),
        ("[" * 300 + "]" * 300, "", "nested more than 256 levels"),
        ("<a>" * 300 + "</a>" * 300, "records: a", "nested more than 256 levels"),
        ("<a><item><sku>A</sku></item>", "records: item", "not well-formed XML"),
        (b'[{"sku": "\xe9"}]', "", "is not utf-8 text"),
        (
            '<!DOCTYPE a [<!ENTITY e SYSTEM "syncline.yaml">]><a><item><sku>&e;</sku></item></a>',
            "records: item",
            "Entity",
        ),
    ],
    ids=range(8),
)
def test_a_reply_that_cannot_be_read_says_why(workspace, sqlite, serve, body, records, said):
    serve(in_turn(body), records)
    assert said in workspace.run().steps[0].error
    assert sqlite.rows("item") == []


def test_an_empty_source_holds_its_deletes(workspace, serve):
    serve(in_turn([{"sku": "A", "qty": 1}], []))
    workspace.run()
    assert counts(workspace.run()) == {"held": 1}


def test_another_query_in_the_url_holds_deletes_but_another_key_does_not(workspace, serve, monkeypatch):
    server = serve(lambda asked: [{"sku": asked.query["site"] + str(len(server.asked))}])

    def run(site, key):
        monkeypatch.setenv("APP_KEY", key)
        workspace.connect("api", {"type": "http", "url": f"{server.url}?site={site}&appid=${{APP_KEY}}"})
        return counts(workspace.run())

    run("north", "first-s3cret")
    assert run("north", "second-s3cret") == {"added": 1, "deleted": 1}
    assert run("south", "second-s3cret") == {"added": 1, "held": 1}
