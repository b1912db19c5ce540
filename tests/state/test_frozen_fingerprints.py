"""State of format 1, as it was written, gains fingerprints on the next run and skips records on the one after."""

import zipfile
from pathlib import Path

from support.skipping import count_skipped
from support.workspace import Database, Workspace, counts
from syncline.definitions.project import load_project
from syncline.state.snapshots.step_state import snapshots_of

FORMAT_1 = Path(__file__).parents[1] / "frozen" / "format-1.zip"


def manifest_of(workspace, job):
    (snapshot,) = snapshots_of(load_project(workspace.folder), job)
    return snapshot.manifest


def test_the_rows_of_format_1_gain_fingerprints_where_they_lie(tmp_path, monkeypatch):
    with zipfile.ZipFile(FORMAT_1) as archive:
        archive.extractall(tmp_path)
    workspace = Workspace.at(tmp_path)
    job = tmp_path / "jobs" / "items.yaml"
    job.write_text("".join(line for line in job.read_text().splitlines(True) if "children:" not in line))
    skipped = count_skipped(monkeypatch)
    frozen = manifest_of(workspace, "items")
    assert frozen.fingerprints is None

    first = workspace.run("items")
    gained = manifest_of(workspace, "items")
    assert (counts(first)["unchanged"], skipped, gained.fingerprints.size) == (4, [], 4)
    assert [part.file for part in gained.parts] == [part.file for part in frozen.parts]

    assert (counts(workspace.run("items")), skipped) == (counts(first), [4])

    feed = tmp_path / "inbox" / "items.csv"
    feed.write_text(feed.read_text().replace("d,10", "d,12"))
    assert (counts(workspace.run("items"))["changed"], skipped) == (1, [4, 3])
    shop = Database("sqlite", f"sqlite:///{tmp_path}/shop.db")
    assert shop.query("SELECT sku FROM item WHERE price = 12") == [("d",)]
    shop.close()
