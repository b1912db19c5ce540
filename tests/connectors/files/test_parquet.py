"""Parquet brings its own types, which are held to the target's as strictly as text is."""

import io
import random
from datetime import UTC, date, datetime, time
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pyarrow.parquet
import pytest

from support.workspace import counts
from syncline.connectors.files.parquet.reader import ParquetReader
from syncline.connectors.files.readers import Record
from syncline.definitions.errors import SynclineError

FEED = "connection: inbox, files: feed.parquet"
MOMENT, ID = datetime(2026, 3, 29, 2, 30, 0, 123000), UUID(int=7)
ORDINARY = [
    ("SMALLINT", pa.int8(), -8, -8),
    ("BIGINT", pa.int64(), 9007199254740993, 9007199254740993),
    ("NUMERIC(20)", pa.uint64(), 2**64 - 1, 2**64 - 1),
    ("NUMERIC(4,2)", pa.float32(), 0.1, Decimal("0.1")),
    ("DOUBLE PRECISION", pa.float64(), 0.1, 0.1),
    ("INTEGER", pa.float64(), 3.0, 3),
    ("NUMERIC(12,2)", pa.decimal128(20, 8), Decimal("0E-8"), 0),
    ("NUMERIC", pa.decimal256(50, 2), Decimal(10**45), 10**45),
    ("BOOLEAN", pa.bool_(), True, True),
    ("TEXT", pa.string(), "", ""),
    ("TEXT", pa.large_string(), "007", "007"),
    ("TEXT", pa.dictionary(pa.int32(), pa.string()), "NA", "NA"),
    ("TEXT", pa.null(), None, None),
    ("BYTEA", pa.binary(), b"\0\xff", b"\0\xff"),
    ("UUID", pa.uuid(), ID.bytes, ID),
    ("DATE", pa.date32(), date(2024, 2, 29), date(2024, 2, 29)),
    ("DATE", pa.timestamp("ns"), datetime(2026, 1, 5), date(2026, 1, 5)),
    ("TIME", pa.time32("ms"), time(7, 5), time(7, 5)),
    ("TIMESTAMP", pa.timestamp("ns"), MOMENT, MOMENT),
    ("TIMESTAMPTZ", pa.timestamp("ms", "Asia/Tokyo"), MOMENT.replace(tzinfo=UTC), MOMENT.replace(tzinfo=UTC)),
    ("TEXT", pa.list_(pa.int64()), [1, 2], "[1, 2]"),
    ("TEXT", pa.struct({"a": pa.string()}), {"a": "é"}, '{"a": "é"}'),
]


def parquet(columns, **options):
    pyarrow.parquet.write_table(pa.table(columns), stream := io.BytesIO(), **options)
    return stream.getvalue()


def test_every_ordinary_type_arrives_exactly_and_is_then_unchanged(workspace, postgres):
    declared = ", ".join(f"c{number} {case[0]}" for number, case in enumerate(ORDINARY))
    postgres.run(f"CREATE TABLE item (sku TEXT PRIMARY KEY, {declared})")
    columns = {f"c{number}": pa.array([value, None], kind) for number, (_, kind, value, _) in enumerate(ORDINARY)}
    workspace.write("inbox/feed.parquet", parquet({"sku": ["a", "b"], **columns}))
    workspace.step(source=FEED)
    assert counts(workspace.run()) == {"added": 2}
    assert postgres.query("SELECT * FROM item ORDER BY sku") == [
        ("a", *(case[3] for case in ORDINARY)),
        ("b", *[None] * len(ORDINARY)),
    ]
    assert counts(workspace.run()) == {"unchanged": 2}


def test_a_typed_value_that_does_not_fit_is_rejected_with_its_row_number(workspace, sqlite):
    sqlite.run("CREATE TABLE item (sku TEXT PRIMARY KEY, qty INTEGER, day DATE)")
    days = pa.array([0, 0, 0, 2**31 - 1], pa.date32())
    rows = {"sku": list("abcd"), "stock.qty": [1.0, 1.5, float("nan"), 4], "day": days}
    workspace.write("inbox/feed.parquet", parquet(rows, row_group_size=1))
    workspace.step("fields: {qty: stock.qty, day: day}", source=FEED)
    assert sorted(workspace.rejects(workspace.run(), "line", "field")) == [(2, "qty"), (3, "qty"), (4, "day")]
    assert sqlite.rows("item") == [("a", 1, "1970-01-01")]


def test_categories_are_untyped_text(workspace, sqlite):
    sqlite.run("CREATE TABLE item (sku TEXT PRIMARY KEY, qty INTEGER)")
    rows = {"sku": pa.array([" a ", "b"]).dictionary_encode(), "qty": pa.array(["10", "9"]).dictionary_encode()}
    workspace.write("inbox/feed.parquet", parquet(rows))
    workspace.step(source=f"{FEED}, trim: true, where: qty > 9")
    assert counts(workspace.run()) == {"added": 1}
    assert sqlite.rows("item") == [("a", 10)]


@pytest.mark.parametrize("kept", [0, 4, -1, -100])
def test_a_cut_file_fails_and_deletes_nothing(workspace, sqlite, kept):
    sqlite.run("CREATE TABLE item (sku TEXT PRIMARY KEY)", "INSERT INTO item VALUES ('old')")
    workspace.write("inbox/feed.parquet", parquet({"sku": ["a", "b"]})[:kept])
    workspace.step("delete: {scope: all, max_percent: 100}", source=FEED)
    assert "feed.parquet is damaged, cut short or not Parquet" in workspace.run().error
    assert sqlite.rows("item") == [("old",)]


def test_an_extract_holds_the_chosen_rows_with_all_their_columns():
    reader = ParquetReader(io.BytesIO(parquet({"sku": list("abc"), "qty": [1, 2, 3]}, row_group_size=2)), "feed")
    extract = pyarrow.parquet.read_table(io.BytesIO(reader.extract([Record(1, 0), Record(3, 2)])))
    assert extract.to_pydict() == {"sku": ["a", "c"], "qty": [1, 3]}


def test_a_damaged_file_gives_valid_rows_or_a_message():
    sound, chance, outcomes = (
        parquet({"sku": ["abc", "def"], "qty": [1, 2]}, compression="none"),
        random.Random(1),
        set(),
    )
    for position in range(len(sound)):
        damaged = bytearray(sound)
        damaged[position] = chance.randrange(256)
        try:
            reader = ParquetReader(io.BytesIO(damaged), "feed.parquet")
            for chunk in reader.chunks(list(reader.columns)):
                chunk.rows.validate(full=True)
                outcomes.add("rows")
        except SynclineError as error:
            outcomes.add(str(error).partition(",")[0])
    assert outcomes == {"rows", "feed.parquet is damaged"}
