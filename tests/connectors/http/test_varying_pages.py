"""A service's pages whose records are not all written alike."""

import pytest

from support.http_server import Said, in_turn
from support.workspace import notes

XML = {"Content-Type": "application/xml"}


@pytest.fixture
def load(workspace, sqlite, web):
    sqlite.run("CREATE TABLE item (sku TEXT PRIMARY KEY, name TEXT)")

    def run(records, *pages):
        workspace.connect("api", {"type": "http", "url": web(in_turn(*pages)).url})
        paging = "{page: page, start: 1, check_order: false}"
        workspace.step(source=f"connection: api, records: '{records}', paging: {paging}")
        result = workspace.run()
        assert result.error is None
        return result

    return run


def test_a_key_that_only_a_later_json_page_has_is_named(load):
    pages = [[{"sku": "a"}], [{"sku": "b", "name": "x"}], []]
    result = load("items", *(Said(200, {"items": page}) for page in pages))
    assert "record 2: not loaded, since the first records decide the columns: name." in notes(result)


def test_an_element_that_only_a_later_xml_page_has_is_named(load):
    pages = ["<item><sku>a</sku></item>", "<item><sku>b</sku><name>x</name></item>", ""]
    result = load("item", *(Said(200, f"<all>{page}</all>".encode(), XML) for page in pages))
    assert "record 2: not loaded, since the first records decide the columns: name." in notes(result)


def test_two_prefixes_of_one_namespace_are_one_name(load, sqlite):
    page = """<all xmlns:p="urn:items" xmlns:q="urn:items">
        <p:item><sku>a</sku><p:name>x</p:name></p:item><q:item><sku>b</sku><q:name>y</q:name></q:item>
    </all>"""
    result = load("p:item", Said(200, page.encode(), XML), Said(200, b"<all/>", XML))
    assert (notes(result), sqlite.rows("item")) == ("", [("a", "x"), ("b", "y")])
