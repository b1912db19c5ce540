"""Large batches go to PostgreSQL by COPY and in slices, and arrive as small ones do."""

import pyarrow as pa
import pyarrow.parquet

from support.workspace import counts
from syncline.connectors.sql.postgres import copy, database

TEXTS = [None, "", "plain", "\\N", "\\.", "NULL", "a\tb", "a\nb", "a\r\nb", "\r", "\\", '"', "\\\\t", "{a,b}", "é😀"]


def load(workspace, rows):
    table = pa.table(list(zip(*rows, strict=True)), ["id", "qty", "note", "data"])
    pyarrow.parquet.write_table(table, workspace.folder / "inbox" / "feed.parquet")
    return workspace.run()


def rows_from(shift):
    texts = [TEXTS[(number + shift) % len(TEXTS)] for number in range(120)]
    return [(number, shift, text, None if text is None else text.encode()) for number, text in enumerate(texts)]


def test_every_character_arrives_and_a_refused_row_is_singled_out(workspace, postgres, monkeypatch):
    monkeypatch.setattr(copy, "SLICE_ROWS", 7)
    monkeypatch.setattr(database, "SLICE_ROWS", 7)
    monkeypatch.setattr(database, "_SCANS_FROM", 50)
    postgres.run("CREATE TABLE item (id INT PRIMARY KEY, qty INT CHECK (qty >= 0), note TEXT, data BYTEA)")
    workspace.step(source="connection: inbox, files: feed.parquet")

    first = rows_from(0)
    assert counts(load(workspace, first)) == {"added": 120}
    assert postgres.rows("item") == first

    second = rows_from(1)
    assert counts(load(workspace, second)) == {"changed": 120}
    assert postgres.rows("item") == second

    third = rows_from(2)
    result = load(workspace, [*third[:30], (30, -1, "", b""), *third[31:]])
    assert counts(result) == {"changed": 119, "rejected": 1}
    assert postgres.rows("item") == [*third[:30], second[30], *third[31:]]
