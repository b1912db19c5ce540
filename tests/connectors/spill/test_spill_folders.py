"""Spilled rows are private, and do not stay on the disk."""

import shutil
import stat
import tempfile
from pathlib import Path

import pytest

from syncline.connectors.spill.folder import spill_folder


@pytest.fixture(autouse=True)
def temporary(tmp_path, monkeypatch):
    folder = tmp_path / "temporary"
    folder.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


def test_a_folder_is_private_and_stays_only_while_it_is_used(temporary):
    with pytest.raises(KeyError), spill_folder() as first, spill_folder():
        assert stat.S_IMODE(Path(first).stat().st_mode) == 0o700
        assert len(list(temporary.iterdir())) == 2
        raise KeyError
    assert not list(temporary.iterdir())


def test_the_next_query_removes_what_a_killed_one_has_left(workspace, sqlite, temporary):
    with spill_folder() as folder:
        Path(folder, "rows").write_text("private")
        shutil.copytree(folder, f"{folder}-killed")  # nobody holds the copy's lock
    sqlite.run("CREATE TABLE item (sku TEXT PRIMARY KEY)")
    workspace.step(source="connection: inbox, files: feed.csv, query: SELECT * FROM source")
    workspace.feed("sku", "A")
    workspace.run()
    assert sqlite.rows("item") == [("A",)]
    assert not list(temporary.iterdir())
