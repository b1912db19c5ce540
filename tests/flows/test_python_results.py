"""What runs did, as pandas frames."""

import pytest

from syncline.definitions.errors import UsageError
from syncline.definitions.project import load_project
from syncline.flows import history
from syncline.flows.results import JobResult


def run(workspace):
    return JobResult.of(workspace.run(), load_project(workspace.folder))


def records(frame, *names):
    return [tuple(row.values()) for row in frame[list(names)].to_dict("records")]


@pytest.fixture
def second_day(workspace, sqlite):
    def run_both(source=""):
        sqlite.run(
            "CREATE TABLE item (sku TEXT PRIMARY KEY, qty INTEGER)",
            "CREATE TABLE tag (sku TEXT REFERENCES item, name TEXT, PRIMARY KEY (sku, name))",
        )
        workspace.step(
            "delete: {max_percent: 100}\n"
            "children: [{table: tag, rows: {from: tags, split: ' '}, fields: {name: tags}}]",
            source=f"connection: inbox, files: feed.csv, {source}",
        )
        workspace.feed("sku,qty,tags", "a,1,x", "b,2,", "c,3,")
        workspace.run()
        workspace.feed("sku,qty,tags", f"a,{2**53 + 1},y", "c,many,", "d,,")
        return run(workspace)

    return run_both


def test_changes_and_rejects(second_day):
    result = second_day()
    changes = result.changes()
    assert records(changes, "step", "operation", "sku", "qty", "qty_before") == [
        ("item", "changed", "a", 2**53 + 1, 1),
        ("item", "added", "d", None, None),
        ("item", "removed", "b", None, 2),
    ]
    assert (changes["tag_before"][0], changes["tag"][0]) == ([{"name": "x"}], [{"name": "y"}])
    assert records(result.rejects("item"), "file", "line", "key", "value") == [("feed.csv", 3, "c", "many")]
    assert result.to_json()["status"] == "warning"
    with pytest.raises(UsageError, match="no step 'itme'"):
        result.changes("itme")


def test_a_sensitive_step_shows_only_keys(second_day):
    result = second_day("sensitive: true")
    assert list(result.changes()) == ["step", "operation", "sku"]
    assert records(result.rejects(), "key", "value") == [("c", None)]


def test_a_run_with_nothing_to_tell_gives_empty_frames_with_their_columns(workspace, second_day):
    second_day()
    workspace.feed("sku,qty,tags", f"a,{2**53 + 1},y", "c,3,", "d,,")
    result = run(workspace)
    assert result.changes().empty and result.rejects().empty and "reason" in result.rejects()


def test_history(workspace, second_day):
    assert history(project=workspace.folder).empty
    result = second_day()
    runs = history("job", project=workspace.folder)
    assert records(runs, "status", "added", "rejected") == [("warning", 1, 1), ("success", 3, 0)]
    assert runs["run"][0] == result.run and (runs["ended"] >= runs["started"]).all()
