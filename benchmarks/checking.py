"""Prove that a timed run did its work."""

import json
from collections.abc import Mapping

import pyarrow as pa

from .texts import pc, text_schema, typed
from .timing import Failure


def check_rows(who: str, found: pa.Table, expected: pa.Table, key: tuple[str, ...]) -> None:
    if len(found) != len(expected):
        raise Failure(f"{who} left {len(found):,} rows in the target, not {len(expected):,}")
    order = [(name, "ascending") for name in key]
    found, expected = found.sort_by(order), expected.sort_by(order)
    for name in expected.column_names:
        if not found[name].equals(expected[name]):
            row = _first_difference(found[name], expected[name])
            where = expected.select(key).slice(row, 1).to_pylist()[0]
            value, wanted = found[name][row].as_py(), expected[name][row].as_py()
            raise Failure(f"{who} left {name} = {value!r}, not {wanted!r}, at {where}")


def check_counts(output: str, expected: Mapping[str, int]) -> None:
    try:
        (step,) = json.loads(output)["steps"]
        reported = {name: step[name] for name in expected}
    except (ValueError, KeyError, TypeError) as error:
        raise Failure(f"Syncline did not print the result of one step\n{output}") from error
    if reported != expected:
        raise Failure(f"Syncline reported {reported}, not {expected}")


def check_sample(output: str, rows: pa.Table, key: str, count: int) -> None:
    """The rows that a plan shows as added must be the feed's."""
    differences = json.loads(output)["steps"][0]["differences"]
    if len(differences) != count:
        raise Failure(f"Syncline's plan showed {len(differences)} rows, not {count}")
    text = pa.Table.from_pylist([{key: one["key"]} | one["after"] for one in differences], text_schema(rows.schema))
    check_rows("Syncline's plan", typed(text, rows.schema), rows.filter(pc.is_in(rows[key], text[key])), (key,))


def _first_difference(left: pa.ChunkedArray, right: pa.ChunkedArray) -> int:
    same = pc.coalesce(pc.equal(left, right), pc.and_(left.is_null(), right.is_null()))
    return pc.index(same, False).as_py()
