"""A target's reply is read in the charset that it states."""

import pytest

from support.http_server import Said

BACK = "mode: once\n            write_back: {table: item, match: {sku: sku}, fields: {number: number}}"


@pytest.fixture
def answering(workspace, sqlite, web):
    sqlite.run("CREATE TABLE item (sku TEXT PRIMARY KEY, number TEXT)", "INSERT INTO item VALUES ('a', NULL)")

    def serve(text, encoding, content_type, status=200, **connection):
        said = Said(status, text.encode(encoding), {"Content-Type": content_type})
        workspace.connect("api", {"type": "http", "url": web(lambda asked: said).url, "retries": 0} | connection)

    return serve


def send(workspace, target, more=BACK):
    workspace.job(f"""
        steps:
          - source: {{connection: shop, select: sku, from: item}}
            target: {{connection: api, {target}}}
            key: sku
            {more}
    """)
    return workspace.run()


@pytest.mark.parametrize("target", ["path: /items", "path: /items, results: {ok: ok}"])
@pytest.mark.parametrize(
    ("encoding", "content_type"),
    [
        ("latin-1", "application/json; charset=ISO-8859-1"),
        ("utf-16", "application/json"),
        ("utf-8-sig", "application/json; charset=ISO-8859-1"),
        ("utf-8", "application/json; charset=utf8mb4"),
        ("utf-8", "application/json; charset=undefined"),
    ],
)
def test_a_value_is_written_back_as_the_service_spelled_it(
    workspace, sqlite, answering, target, encoding, content_type
):
    answering('{"ok": true, "number": "Größe 1"}', encoding, content_type)
    assert send(workspace, target).status == "success"
    assert sqlite.rows("item") == [("a", "Größe 1")]


def test_a_soap_answer_is_decoded_only_once(workspace, sqlite, answering):
    envelope = (
        '<Envelope xmlns="http://schemas.xmlsoap.org/soap/envelope/"><Body>'
        "<Saved><ok>true</ok><number>Größe 1</number></Saved></Body></Envelope>"
    )
    answering(envelope, "latin-1", "text/xml; charset=ISO-8859-1", type="soap", namespace="urn:shop", qualified=True)
    assert send(workspace, "operation: Save, results: {ok: ok}").status == "success"
    assert sqlite.rows("item") == [("a", "Größe 1")]


def test_a_refusal_is_quoted_as_the_service_spelled_it(workspace, answering):
    answering("Größe fehlt", "cp1252", "text/plain; charset=windows-1252", status=422)
    result = send(workspace, "path: /items", more="")
    assert "Größe fehlt" in workspace.rejects(result, "key", "reason")[0][1]


def test_a_failure_in_a_200_is_noticed_in_any_charset(workspace, answering):
    answering('{"error": "Größe fehlt"}', "latin-1", "application/json; charset=ISO-8859-1")
    assert "Its 'error' tells of a failure" in send(workspace, "path: /items", more="").steps[0].error


def test_an_import_is_refused_in_the_words_of_the_service(workspace, answering):
    reply = '{"resultStatus": 8, "message": "Größe fehlt"}'
    answering(reply, "latin-1", "application/json; charset=ISO-8859-1", type="esd")
    result = send(workspace, "path: /products", more="")
    assert "Größe fehlt" in workspace.rejects(result, "key", "reason")[0][1]


@pytest.mark.parametrize("encoding", ["latin-1", "utf-16"])
def test_one_namespace_under_two_prefixes_is_found_in_any_charset(workspace, sqlite, answering, encoding):
    items = "<item><sku>a</sku><p:number>1</p:number></item><item><sku>b</sku><ä:number>2</ä:number></item>"
    answering(f'<items xmlns:p="urn:n" xmlns:ä="urn:n">{items}</items>', encoding, f"text/xml; charset={encoding}")
    workspace.step('fields: {sku: sku, number: "p:number"}', source="connection: api, records: item")
    assert workspace.run().status == "success"
    assert sqlite.rows("item") == [("a", "1"), ("b", "2")]
