"""The list of what could not be delivered, row by row."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

import pyarrow as pa

from ..definitions.secrets import redact, secrets
from .arrays import Values, choose, conform, numbers, pc, present, put, take, whole
from .rows import FILE, LINE, ORIGIN, RECORD
from .text import as_text

REJECTED = "rejected"
DEFERRED = "deferred"
WARNING = "warning"
REJECTS = pa.schema(
    [
        ("kind", pa.string()),
        (FILE, pa.int32()),
        (LINE, pa.int64()),
        (RECORD, pa.int64()),
        *((name, pa.string()) for name in ("key", "field", "value", "reason")),
    ]
)
_LONGEST_VALUE = 500
_SORTED_TOGETHER = 200_000
# A database, a service or an expression quotes the values that it stumbled over.
_QUOTING = (
    r"(?s)(the target refused it|cannot be worked out|the reply has no '[^']*').*",
    r"(held: the change) from \S+",
)


def key_text(rows: pa.Table, key: Sequence[str]) -> pa.Array:
    if not key:
        return pa.nulls(len(rows), pa.string())
    return pc.binary_join_element_wise(*(as_text(rows[name]) for name in key), ",")


def report(
    rows: pa.Table,
    key: Sequence[str],
    reason: Any,
    kind: str = REJECTED,
    field: Any = None,
    value: Values | None = None,
) -> pa.Table:
    """One entry for each row. `reason` and `field` are one text for all, or one for each."""

    def each(text: Any) -> pa.Array:
        if text is None or isinstance(text, str):
            return pa.repeat(pa.scalar(text, pa.string()), len(rows))
        return pa.array(text, pa.string()) if isinstance(text, list) else whole(text)

    columns = {name: rows[name] for name in ORIGIN if name in rows.schema.names}
    columns |= {"kind": each(kind), "key": key_text(rows, key), "field": each(field), "reason": each(reason)}
    if value is not None:
        columns["value"] = pc.utf8_slice_codeunits(as_text(value), 0, _LONGEST_VALUE)
    return conform(pa.table(columns), REJECTS)


def as_shown(tables: Iterable[pa.Table], files: Sequence[str], sensitive: bool) -> Iterator[pa.Table]:
    """Entries with their file's name and without secrets; in the order of the source, a few at a time."""
    pending: list[pa.Table] = []
    for entries in chain(tables, [None]):
        pending += [] if entries is None else [entries]
        if pending and (entries is None or sum(map(len, pending)) >= _SORTED_TOGETHER):
            shown = _shown(pa.concat_tables(pending), files)
            yield _without_values(shown) if sensitive else shown
            pending = []


def _shown(entries: pa.Table, files: Sequence[str]) -> pa.Table:
    entries = entries.sort_by([(FILE, "ascending"), (LINE, "ascending")])
    file = take(pa.array(files, pa.string()), numbers(entries[FILE].fill_null(-1)))
    columns = {"kind": entries["kind"], "file": file, "line": choose(present(file), entries[LINE], None)}
    for name in ("key", "field", "value", "reason"):
        columns[name] = entries[name]
        if any(pc.any(pc.match_substring(entries[name], secret)).as_py() for secret in secrets()):
            columns[name] = pa.array([text and redact(text) for text in entries[name].to_pylist()], pa.string())
    return pa.table(columns)


def _without_values(entries: pa.Table) -> pa.Table:
    reasons = entries["reason"]
    for quoting in _QUOTING:
        reasons = pc.replace_substring_regex(reasons, quoting, r"\1")
    return put(put(entries, "value", pa.nulls(len(entries), pa.string())), "reason", reasons)
