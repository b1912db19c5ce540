"""Under `once`, a file that is rewritten with its former size and time is read again."""

import os

from syncline.tasks.inputs import inboxes


def test_a_rewrite_that_keeps_size_and_time_is_read(workspace, sqlite, monkeypatch):
    monkeypatch.setattr(inboxes, "TIME_GRAIN", 0)
    sqlite.run("CREATE TABLE item (sku TEXT PRIMARY KEY, qty INTEGER)")
    workspace.step(source="connection: inbox, files: feed.csv, once: true")
    for qty in (1, 2):
        os.utime(workspace.feed("sku,qty", f"a,{qty}"), (1e9, 1e9))
        workspace.run()
        assert workspace.run().counts.read == 0
        assert sqlite.rows("item") == [("a", qty)]
