"""XML and JSON records that are not all written alike: late keys, other prefixes, lone objects, other Unicode."""

import io
import json
import re
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.workspace import counts, notes
from syncline.connectors.files import paths
from syncline.connectors.files.options import FileSourceOptions
from syncline.connectors.files.readers import reader_for

ITEM = "CREATE TABLE item (sku TEXT PRIMARY KEY, name TEXT)"
COMPOSED = "größe"
DECOMPOSED = unicodedata.normalize("NFD", COMPOSED)


@pytest.fixture(params=[16, 1 << 16])
def any_block(request, monkeypatch):
    monkeypatch.setattr(paths, "BLOCK_BYTES", request.param)


@pytest.fixture
def short_sample(monkeypatch):
    monkeypatch.setattr(paths, "SAMPLE_RECORDS", 2)


def as_xml(name, value):
    if isinstance(value, list):
        return "".join(as_xml(name, item) for item in value)
    if not isinstance(value, dict):
        return f"<{name}>{value}</{name}>"
    attributes = "".join(f' {key[1:]}="{inner}"' for key, inner in value.items() if key[0] == "@")
    content = "".join(as_xml(key, inner) for key, inner in value.items() if key[0] != "@")
    return f"<{name}{attributes}>{content}</{name}>"


def spelled(format, records):
    """A record a line."""
    if format == "xml":
        return "<all>" + "\n".join(as_xml("item", record) for record in records) + "</all>"
    lines = [json.dumps(record, ensure_ascii=False) for record in records]
    return "[" + ",\n".join(lines) + "]" if format == "json" else "\n".join(lines) + "\n"


def warnings(result):
    return [note.text for note in result.steps[0].notes if note.level == "warning"]


def load(workspace, format, content, step="", options=""):
    workspace.write(f"inbox/feed.{format}", content)
    workspace.step(step, source=f"connection: inbox, files: feed*.{format}, {options}")
    result = workspace.run()
    assert result.error is None
    return result


@pytest.mark.parametrize("options", ["", "query: SELECT * FROM source, "])
@pytest.mark.parametrize("format", ["json", "jsonl", "xml"])
def test_a_late_key_is_named_with_a_remedy_that_loads_it(workspace, sqlite, short_sample, format, options):
    sqlite.run(ITEM)
    content = spelled(format, [*({"sku": n} for n in range(99)), {"sku": "z", "Name": "late", "spare": "x"}])
    result = load(workspace, format, content, options=options)
    [warning] = warnings(result)
    assert warning.startswith(f"feed.{format}:100: not loaded") and "columns: Name." in warning
    assert "item has no column of that name: spare." in notes(result)

    result = load(workspace, format, content, options=options + re.findall("`(.*?)`", warning)[0])
    assert (warnings(result), counts(result)["changed"], sqlite.rows("item")[-1]) == ([], 1, ("z", "late"))


@pytest.mark.parametrize("format", ["json", "xml"])
def test_a_key_that_only_a_later_file_has_is_named(workspace, sqlite, format):
    sqlite.run(ITEM)
    workspace.write(f"inbox/feed_2.{format}", spelled(format, [{"sku": "b", "name": "x"}]))
    [warning] = warnings(load(workspace, format, spelled(format, [{"sku": "a"}])))
    assert warning.startswith(f"feed_2.{format}:1: not loaded")


@pytest.mark.parametrize("format", ["json", "xml"])
def test_a_late_key_of_children_is_named(workspace, sqlite, short_sample, format):
    sqlite.run(ITEM, "CREATE TABLE part (sku TEXT REFERENCES item, pos INTEGER, note TEXT, PRIMARY KEY (sku, pos))")
    records = [{"sku": n, "part": [{"pos": 1}]} for n in range(3)] + [{"sku": "z", "part": [{"pos": 1, "note": "x"}]}]
    step = "children: [{table: part, rows: {from: part}}]"
    [warning] = warnings(load(workspace, format, spelled(format, records), step, "records: item" * (format == "xml")))
    assert warning.startswith(f"feed.{format}:4: not loaded") and "columns: note." in warning


@pytest.mark.parametrize(("format", "path"), [("json", "size.depth"), ("xml", "size/depth")])
def test_a_file_target_would_take_any_late_key(workspace, short_sample, format, path):
    records = [{"sku": n, "size": {"width": 1}} for n in range(3)] + [{"sku": "z", "size": {"depth": 2}}]
    workspace.write(f"inbox/feed.{format}", spelled(format, records))
    workspace.job(f"""
        steps:
          - source: {{connection: inbox, files: feed.{format}}}
            target: {{connection: inbox, file: out.csv}}
    """)
    [warning] = warnings(workspace.run())
    assert f"columns: {path}." in warning


@pytest.mark.parametrize("format", ["json", "xml"])
def test_listed_fields_mind_only_another_spelling_of_their_own(workspace, sqlite, short_sample, format):
    sqlite.run(ITEM)
    records = [{"sku": n, "name": "x"} for n in range(3)] + [{"sku": "y", "spare": "x"}]
    fields = "fields: {sku: sku, name: name}"
    assert notes(load(workspace, format, spelled(format, records), fields)) == ""
    [warning] = warnings(load(workspace, format, spelled(format, [*records, {"sku": "z", "NAME": "x"}]), fields))
    assert "'NAME' is not loaded, since the step reads 'name'" in warning


RECORDS = st.recursive(
    st.dictionaries(st.sampled_from(["a", "ab", "@a", "@b"]), st.sampled_from(["1", "x='y'", " "]), min_size=1),
    lambda inner: st.dictionaries(st.sampled_from(["m", "n", "mn"]), inner, min_size=1),
    max_leaves=4,
)


def leaves(record, mark):
    for key, value in record.items():
        if not isinstance(value, dict):
            yield key
            continue
        yield from (key + mark + path for path in leaves(value, mark))
        if mark == "/" and all(name[0] == "@" for name in value):
            yield key


@given(st.lists(RECORDS, min_size=1, max_size=6), st.sampled_from(["json", "jsonl", "xml"]))
def test_every_path_is_seen_on_its_first_line(records, format):
    options = FileSourceOptions.model_validate({"files": ["feed"], **({"records": "item"} if format == "xml" else {})})
    reader = reader_for(format, io.BytesIO(spelled(format, records).encode()), "feed", options, ())
    list(reader.chunks(["a"], {}))
    expected = {}
    for line, record in enumerate(records, 1):
        for path in leaves(record, "/" if format == "xml" else "."):
            expected.setdefault(path, line)
    assert reader.seen_paths == expected


@pytest.mark.parametrize("fields", ["", "fields: {sku: sku, name: 'p:name'}", "fields: {sku: sku, name: 'q:name'}"])
def test_two_prefixes_of_one_namespace_are_one_name(workspace, sqlite, any_block, fields):
    sqlite.run(ITEM)
    content = """<all>
        <item><sku>a</sku><p:name xmlns:p="urn:items">first</p:name></item>
        <item><sku>b</sku><q:name xmlns:q='urn:items'>second</q:name><r:name xmlns:r="urn:other"/></item>
        <item><sku>c</sku><name xmlns="urn:items">third</name></item>
    </all>"""
    if not fields:
        content = content.replace('<r:name xmlns:r="urn:other"/>', "")
    assert warnings(load(workspace, "xml", content, fields, "records: item")) == []
    assert sqlite.rows("item") == [("a", "first"), ("b", "second"), ("c", "third")]
    assert counts(workspace.run()) == {"unchanged": 3}


@pytest.mark.parametrize("options", ["", "records: 'p:item'"])
def test_records_children_and_surroundings_may_change_their_prefix(workspace, sqlite, any_block, options):
    sqlite.run(ITEM, "CREATE TABLE part (sku TEXT REFERENCES item, pos INTEGER, PRIMARY KEY (sku, pos))")
    content = """<all xmlns:p="urn:items">
        <p:item p:sku="a"><p:part>1</p:part></p:item>
        <q:item xmlns:q="urn:items" q:sku="b"><q:part>1</q:part><p:part>2</p:part></q:item>
        <r:batch xmlns:r="urn:items">7</r:batch>
    </all>"""
    step = """
        fields: {sku: "@p:sku", name: "../p:batch"}
        children: [{table: part, rows: {from: "p:part"}, fields: {pos: .}}]
    """
    load(workspace, "xml", content, step, options)
    assert (sqlite.rows("item"), sqlite.rows("part")) == ([("a", "7"), ("b", "7")], [("a", 1), ("b", 1), ("b", 2)])


def test_a_prefix_that_is_bound_twice_still_means_its_own_element(workspace, sqlite):
    sqlite.run(ITEM)
    content = """<all><item>
        <p:id xmlns:p="urn:one">a</p:id><q:id xmlns:q="urn:two">other</q:id><p:name xmlns:p="urn:two">x</p:name>
    </item></all>"""
    load(workspace, "xml", content, "fields: {sku: 'p:id', name: 'p:name'}", "records: item")
    assert sqlite.rows("item") == [("a", "x")]


@pytest.mark.parametrize("path", [None, COMPOSED, DECOMPOSED])
@pytest.mark.parametrize("format", ["json", "jsonl", "xml"])
def test_a_name_is_the_same_in_decomposed_unicode(workspace, sqlite, monkeypatch, format, path):
    monkeypatch.setattr(paths, "BLOCK_BYTES", 1024)
    sqlite.run(f"CREATE TABLE item (sku INTEGER PRIMARY KEY, {COMPOSED} INTEGER)")
    content = spelled(format, [{"sku": n, COMPOSED if n < 600 else DECOMPOSED: n} for n in range(1200)])
    result = load(workspace, format, content, f"fields: {{sku: sku, {COMPOSED}: {path}}}" if path else "")
    assert (notes(result), sqlite.rows("item")) == ("", [(n, n) for n in range(1200)])


def test_a_lone_value_is_a_list_of_one(workspace, sqlite):
    sqlite.run("CREATE TABLE item (sku TEXT PRIMARY KEY, first TEXT, second TEXT, tag TEXT)")
    records = [
        {"sku": "a", "names": [{"text": "x"}, {"text": "y"}], "tags": ["t"]},
        {"sku": "b", "names": {"text": "z"}, "tags": "u"},
        {"sku": "c", "names": [], "tags": []},
    ]
    fields = 'fields: {first: "names[0].text", second: "names[1].text", tag: "tags[0]"}'
    load(workspace, "json", json.dumps(records), fields)
    assert sqlite.rows("item") == [("a", "x", "y", "t"), ("b", "z", None, "u"), ("c", None, None, None)]


@pytest.mark.parametrize("stated", ["utf-16", "UTF-16LE", "utf-32", "ISO-8859-1", "windows-1252"])
def test_a_declaration_that_contradicts_the_bytes_is_named(workspace, sqlite, stated):
    sqlite.run(ITEM)
    content = f'<?xml version="1.0" encoding="{stated}"?>' + spelled("xml", [{"sku": "ä"}])
    workspace.write("inbox/feed.xml", content)
    workspace.step(source="connection: inbox, files: feed.xml")
    error = workspace.run().error
    assert f"the declaration says {stated}" in error
    load(workspace, "xml", content, options=re.findall("`(.*?)`", error)[0])
    assert sqlite.rows("item") == [("ä", None)]


def test_a_code_page_is_believed_where_any_letter_is_written_in_it(workspace, sqlite, any_block):
    sqlite.run(ITEM)
    content = '<?xml version="1.0" encoding="ISO-8859-1"?>' + spelled("xml", [{"sku": "Ã¤"}, {"sku": "ä"}])
    load(workspace, "xml", content.encode("latin-1"))
    assert sqlite.rows("item") == [("Ã¤", None), ("ä", None)]
