"""Grouped rows on disk answer as those in memory do."""

import random

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from syncline.connectors.spill.groups import SpilledGroups
from syncline.connectors.spill.store import SpillingStore
from syncline.definitions.column_types import TEXT, ColumnType
from syncline.delta import index
from syncline.delta.conversion.text import unified
from syncline.delta.shape import Column

COLUMNS = [Column("code", TEXT, fold=pc.utf8_lower), Column("size", ColumnType("integer"))]
SCHEMA = pa.schema([("code", pa.string()), ("size", pa.int64()), ("number", pa.int64())])


def random_rows(seed, count):
    choice = random.Random(seed).choice
    codes = [choice([None, "", *"abcdefgABCD"]) for _ in range(count)]
    sizes = [choice([None, *range(9)]) for _ in range(count)]
    return pa.table([codes, sizes, range(count)], schema=SCHEMA)


@pytest.mark.parametrize("collides", [False, True])
def test_rows_are_found_in_their_first_order(monkeypatch, collides):
    if collides:
        hash_rows = index.hash_rows
        monkeypatch.setattr(index, "hash_rows", lambda columns: hash_rows(columns) & np.uint64(3 << 62))
    rows = random_rows(1, 200)
    groups = SpillingStore(16_000).group((rows.slice(start, 30) for start in range(0, 200, 30)), COLUMNS, SCHEMA)
    assert isinstance(groups, SpilledGroups)
    expected = {}
    for row in rows.drop_null().to_pylist():
        expected.setdefault((row["code"].lower(), row["size"]), []).append(row["number"])
    sought = random_rows(2, 150)
    wanted = [expected.get((row["code"] and row["code"].lower(), row["size"]), []) for row in sought.to_pylist()]

    found, owners = groups.all(sought.columns[:2], ["number"])
    assert [found["number"].filter(owners == owner).to_pylist() for owner in range(150)] == wanted
    assert list(owners) == sorted(owners)
    first, matches = groups.first_rows(sought.columns[:2], ["number"])
    assert first["number"].to_pylist() == [numbers[0] if numbers else None for numbers in wanted]
    assert list(matches) == list(map(len, wanted))
    assert groups.group_count == len(expected)
    assert pa.concat_tables(groups.parts()).sort_by("number") == rows.drop_null()


def test_pieces_of_differing_types_are_read_alike():
    pieces = [pa.table({"a": [1], "b": [None]}), pa.table({"a": ["x"], "b": [2], "c": [True]}), pa.table({"a": [3]})]
    rows = SpillingStore(200).new_unified_rows()
    rows.extend(pieces)
    assert rows.whole() == unified(pieces)
