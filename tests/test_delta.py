"""Only the differences are written, and the target ends up like the source."""

import pytest

from support.workspace import counts, notes

ITEM = "CREATE TABLE item (sku VARCHAR(10) PRIMARY KEY, name VARCHAR(20), qty INTEGER)"


@pytest.mark.parametrize("compare", ["target", "snapshot"])
def test_adds_changes_and_deletes_reach_the_target(workspace, shop, compare):
    shop.run(ITEM)
    workspace.step(f"compare: {compare}\ndelete: {{max_percent: 50}}")
    workspace.feed("sku,name,qty", "007,Bond,1", "NA,NA,2", "c,,3")
    assert counts(workspace.run()) == {"added": 3}
    assert counts(workspace.run()) == {"unchanged": 3}

    workspace.feed("sku,name,qty", "d,New,4", "c,,3", "007,Bond,")
    result = workspace.run()
    assert (result.status, counts(result)) == ("success", {"added": 1, "changed": 1, "unchanged": 1, "deleted": 1})
    assert shop.rows("item") == [("007", "Bond", None), ("c", None, 3), ("d", "New", 4)]
    assert counts(workspace.run()) == {"unchanged": 3}
    assert notes(result) == ""
